"""A caller, and what it may use."""

from __future__ import annotations

import hmac

from gateway.auth.quota import Access, Quota
from gateway.config.schema import KeySettings, TeamSettings


class Team:
    def __init__(self, name: str, settings: TeamSettings, secret: bytes) -> None:
        """`secret` is known to no other team."""
        self.name = name
        self.priority, self.weight = settings.priority, settings.weight
        self.access = Access("team", name, settings)
        self.guardrails = settings.guardrails
        self.isolates_cache = settings.isolate_cache
        self._salt_key = hmac.digest(secret, name.encode(), "sha256")

    def cache_salt(self, clients_own: bytes) -> str:
        return hmac.digest(self._salt_key, clients_own, "sha256").hex()


class Key:
    """A client's key without its secret, or a signed-in user."""

    def __init__(
        self,
        name: str,
        settings: KeySettings,
        team: Team | None = None,
        *,
        id: str = "",
        user: str | None = None,
    ) -> None:
        self.name, self.team, self.user = name, team, user
        self.id = id
        """Set for a key that was made at run time. It tells it from earlier keys of its name."""
        # No name holds a tab, so no key can pass for a user.
        self.client = name if user is None else f"{name}\t{user}"
        """Tells it from every other caller."""
        self.digests = settings.digests
        self.has_guardrails = bool(team and team.guardrails)
        self.expires = settings.expires
        self.admin, self.manage = settings.admin or settings.manage, settings.manage
        self.priority = (team.priority if team else 0) if settings.priority is None else settings.priority
        self.weight = settings.weight or (team.weight if team else 1.0)
        self.sharing_team = team.name if team and settings.weight is None else None
        """The team whose weight it has a part of, unless it has its own."""

        own = [] if user is not None else [Access("key", name, settings)]
        self.access = [*own, team.access] if team else own
        """It is held to each of these. A signed-in user without a team has none, and may call no model."""
        self.quotas = [each.quota for each in self.access if each.quota.is_limited]
        self.has_model_limits = any(each.model_quotas for each in self.access)
        self._may_use_all = bool(self.access) and all(each.models is None for each in self.access)
        self.has_budget = any(quota.budget for quota in self.quotas)
        self.is_restricted = self.has_model_limits or any(
            each.models is not None or each.quota.meters_tokens for each in self.access
        )
        """Whether it matters which models a request names."""

    def may_use(self, model: str) -> bool:
        return self._may_use_all or (bool(self.access) and all(each.may_use(model) for each in self.access))

    def quotas_on(self, model: str) -> list[Quota]:
        return [quota for each in self.access if (quota := each.quota_on(model))]
