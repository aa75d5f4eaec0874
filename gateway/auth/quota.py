"""Limits and budgets, and whose they are."""

from __future__ import annotations

from typing import Literal, TypeAlias
from urllib.parse import quote

from msgspec import Struct

from gateway.config.schema import AccessSettings, BudgetSettings, LimitSettings
from gateway.core.patterns import best_match, matches

Kind: TypeAlias = Literal["key", "team", "backend", "replica"]


class Limits(Struct, frozen=True):
    """`LimitSettings`, quicker to read. None is no limit."""

    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    concurrent: int | None = None


class Quota:
    """The limits and the budget that one count of usage is held to."""

    __slots__ = ("budget", "is_limited", "kind", "limits", "meters_tokens", "model", "name", "usage_id")

    def __init__(
        self,
        kind: Kind,
        name: str,
        limits: LimitSettings | None,
        budget: BudgetSettings | None = None,
        model: str | None = None,
    ) -> None:
        self.kind, self.name, self.model = kind, name, model
        self.usage_id = usage_id(kind, name) + (f":model:{{{quote(model, safe='')}}}" if model else "")
        """What its usage is stored under."""
        self.limits = Limits(**dict(limits)) if limits else Limits()
        self.budget = budget
        self.is_limited = budget is not None or self.limits != Limits()
        self.meters_tokens = budget is not None or self.limits.tokens_per_minute is not None
        """Whether prompts must be counted or estimated before they are sent."""

    @property
    def owner(self) -> str:
        """The subject of a refusal's sentence."""
        owner = f"The {self.kind} {self.name!r}"
        return f"{owner}, on the model {self.model!r}," if self.model else owner


class Access:
    """What one key or one team allows."""

    __slots__ = ("model_quotas", "models", "quota")

    def __init__(self, kind: Kind, name: str, settings: AccessSettings) -> None:
        self.models = settings.models
        """The names and patterns that it may use. None is all."""
        self.quota = Quota(kind, name, settings.limits, settings.budget)
        by_model = (Quota(kind, name, limits, model=model) for model, limits in settings.model_limits.items())
        self.model_quotas = {str(quota.model): quota for quota in by_model}

    def may_use(self, model: str) -> bool:
        return self.models is None or any(matches(pattern, model) for pattern in self.models)

    def quota_on(self, model: str) -> Quota | None:
        quota = self.model_quotas.get(best_match(self.model_quotas, model) or "")
        return quota if quota and quota.is_limited else None


def usage_id(kind: Kind, name: str) -> str:
    """Braces cannot occur in a quoted name, so the ids of different kinds never meet."""
    braced = f"{{{quote(name, safe='')}}}"
    return braced if kind == "key" else f"{kind}:{braced}"
