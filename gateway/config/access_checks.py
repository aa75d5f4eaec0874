"""The rules for keys and teams, whether they are in the file or made at run time."""

import hashlib
from collections.abc import Collection
from functools import cached_property

from gateway.config.errors import ErrorCollector, Location, format_location, suggestion
from gateway.config.fallbacks import aliases_of
from gateway.config.schema import (
    AccessSettings,
    Config,
    KeySettings,
    Settings,
    TargetSettings,
    TeamSettings,
)
from gateway.config.vendors import PRICE_SOURCES
from gateway.core.patterns import matching

SIGNED_IN = "oidc"
"""The key's name under which signed-in users appear in logs, metrics and the ledger."""
MAX_NAME = 128
"""Characters in the name of a key or team, with a database. PostgreSQL bounds an index's entries."""

_EMPTY_KEY = hashlib.sha256(b"").hexdigest()


class AccessChecks:
    def __init__(self, config: Config, errors: ErrorCollector) -> None:
        self._config = config
        self._errors = errors
        self._add = errors.add

    @cached_property
    def _aliases(self) -> dict[str, str]:
        """Built on first use, because each key's first request makes these checks without needing it."""
        return aliases_of(self._config.models)

    def check_file(self) -> None:
        config = self._config
        owners: dict[str, str] = {}
        for name, team in config.teams.items():
            self.name("teams", name, ("teams", name))
            self.access(team, ("teams", name))
        for name, key in config.keys.items():
            own_team = config.teams.get(key.team or "")
            self.name("keys", name, ("keys", name))
            self._secrets(name, key, owners)
            self.access(key, ("keys", name), own_team.models if own_team else None)
            if key.team is not None:
                self._known("teams", key.team, ("keys", name, "team"))
        if not self._has("database"):  # With one, these may be made at run time.
            self._conditions()
            if config.oidc and not config.teams and not self._errors.has_removed_entries("teams"):
                message = "needs `teams` or a `database`, since a token of no known team is refused"
                self._add(("oidc",), message)

    def name(self, section: str, name: str, loc: Location) -> None:
        if self._config.database and len(name) > MAX_NAME:
            self._add(loc, f"with a database, a name may have at most {MAX_NAME} characters")
        if (self._config.database or self._config.oidc) and (section, name) == ("keys", SIGNED_IN):
            self._add(loc, "this name is reserved for signed-in users")

    def access(self, settings: AccessSettings, loc: Location, team_models: list[str] | None = None) -> None:
        if (*loc, "models") in self._errors.blanks:
            # Commenting out the last item of the list must not allow every model.
            self._add((*loc, "models"), "has no value. Write [] for no model, or remove it for all")
        for index, name in enumerate(settings.models or ()):
            self.model_named(name, (*loc, "models", index))
        for name in settings.model_limits:
            self.model_named(name, (*loc, "model_limits", name))
        if isinstance(settings, TeamSettings):
            self.guardrails(settings.guardrails, loc)
        self.store(settings, loc)
        allowed = team_models if settings.models is None else settings.models
        if settings.budget and (unpriced := self._unpriced(allowed)):
            message = f"needs a price on a target of each model that it may use: {unpriced}"
            self._add((*loc, "budget"), message)

    def store(self, settings: AccessSettings, loc: Location) -> None:
        """Checks that its limits and its budget have the `store` or `database` that they need."""
        if self._has("store"):
            return
        if self._config.server.workers > 1:
            message = "with several workers, limits need a `store` to be shared in"
            if has_values(settings.limits):
                self._add((*loc, "limits"), message)
            if any(map(has_values, settings.model_limits.values())):
                self._add((*loc, "model_limits"), message)
            if settings.budget:
                self._add((*loc, "budget"), "with several workers, it needs a `store` to be shared in")
        elif settings.budget and not self._has("database"):
            message = "needs a `store` or a `database`, so that spending survives a restart"
            self._add((*loc, "budget"), message)

    def model_named(self, name: str, loc: Location) -> None:
        models = self._config.models
        if name in self._aliases:
            self._alias(name, loc)
        elif not matching(name, models) and not self._errors.has_removed_entries("models", models):
            self._add(loc, f"{self._errors.quote(loc, name)} matches no model{suggestion(name, models)}")

    def no_aliases(self, settings: AccessSettings, loc: Location) -> None:
        """A stored name that has become an alias applies only for as long as the file keeps that alias."""
        named: dict[Location, str] = {("models", at): name for at, name in enumerate(settings.models or ())}
        named |= {("model_limits", name): name for name in settings.model_limits}
        for place, name in named.items():
            if name in self._aliases:
                self._alias(name, (*loc, *place))

    def _alias(self, name: str, loc: Location) -> None:
        shown = self._errors.quote(loc, name)
        self._add(loc, f"{shown} is an alias. Write {self._aliases[name]!r}, the model's own name")

    def guardrails(self, names: list[str], owner: Location) -> None:
        for index, name in enumerate(names):
            self._known("guardrails", name, (*owner, "guardrails", index))

    def _has(self, section: str) -> bool:
        return self._errors.is_set(getattr(self._config, section), (section,))

    def _known(self, section: str, name: str, loc: Location) -> None:
        names: Collection[str] = getattr(self._config, section)
        if name not in names and not self._errors.has_removed_entries(section, names):
            shown = self._errors.quote(loc, name)
            self._add(loc, f"{shown} is not one of the file's {section}{suggestion(name, names)}")

    def _conditions(self) -> None:
        for model_name, model in self._config.models.items():
            for position, target in enumerate(model.targets):
                for section in ("teams", "keys") if target.when else ():
                    loc = ("models", model_name, "targets", position, "when", section)
                    for index, name in enumerate(getattr(target.when, section) or ()):
                        self._known(section, name, (*loc, index))

    def _secrets(self, name: str, key: KeySettings, owners: dict[str, str]) -> None:
        loc = ("keys", name, "key" if key.key_sha256 is None else "key_sha256")
        if key.key is not None and key.key_sha256 is not None:
            self._add(loc, "cannot be set together with key")
            return
        for digest in key.digests or [_EMPTY_KEY]:
            if digest == _EMPTY_KEY:
                if not self._errors.is_suppressed(("keys", name, "key_sha256")):
                    self._add(loc, "is empty or missing. A client key needs a secret in key or key_sha256")
            elif (owner := owners.setdefault(digest, name)) != name:
                self._add(loc, f"is the same secret as that of {owner!r}")

    def _unpriced(self, allowed: list[str] | None) -> str:
        """The targets of each allowed model that could never serve a caller with a budget."""
        models, missing = self._config.models, []
        for name in allowed_models(allowed, models):
            targets = {("models", name, "targets", at): each for at, each in enumerate(models[name].targets)}
            is_priced = self._errors.is_set(models[name].price, ("models", name, "price"))
            if not is_priced and not any(self._may_be_priced(each, loc) for loc, each in targets.items()):
                missing += [f"{format_location(loc)} ({each.backend})" for loc, each in targets.items()]
        return ", ".join(missing)

    def _may_be_priced(self, target: TargetSettings, loc: Location) -> bool:
        backend = self._config.backends.get(target.backend)
        is_priced = self._errors.is_set(target.price, (*loc, "price"))
        return is_priced or backend is None or backend.type in PRICE_SOURCES


def allowed_models(allowed: list[str] | None, models: Collection[str]) -> list[str]:
    """The models that a key's or a team's `models` setting covers. None covers all."""
    patterns = ["*"] if allowed is None else allowed
    return list(dict.fromkeys(name for pattern in patterns for name in matching(pattern, models)))


def has_values(section: Settings | None) -> bool:
    return section is not None and any(value for _, value in section)
