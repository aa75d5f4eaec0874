"""Who may call, and how much."""

from hashlib import sha256
from typing import Annotated, Any, Literal

from pydantic import Field, SecretStr, model_validator

from gateway.config import values
from gateway.config.schema.base import Settings
from gateway.config.values import Name, PositiveInt

Weight = Annotated[float, Field(ge=10**-6, le=10**9), values.NOT_BOOLEAN]


class LimitSettings(Settings):
    requests_per_minute: PositiveInt | None = None
    """Requests in any 60 seconds."""
    tokens_per_minute: PositiveInt | None = None
    """Prompt and generated tokens in any 60 seconds."""
    concurrent: PositiveInt | None = None
    """Requests in flight at once."""


class BudgetSettings(Settings):
    usd: Annotated[float, Field(gt=0), values.NOT_BOOLEAN]
    """What may be spent in each period."""
    per: Literal["day", "week", "month"] = "month"
    """The calendar period, in UTC. A week starts on Monday."""


class AccessSettings(Settings):
    """What keys and teams have in common. A key in a team is held to both."""

    models: list[Name] | None = None
    """The names or patterns that it may use. Each must match a model. The default is all, and `[]` is
    none."""
    limits: LimitSettings | None = None
    """Rate limits, over all of its models."""
    model_limits: dict[Name, LimitSettings] = {}
    """Further rate limits, by a model's name or a pattern. The closest match applies."""
    budget: BudgetSettings | None = None
    """A spending limit. It needs a `store`, or with one worker a `database`. It rules out targets that have
    no price."""


class TeamSettings(AccessSettings):
    priority: values.Priority = 0
    """When requests wait, a lower number goes first."""
    weight: Weight = 1
    """Its share of tokens among those that wait at its priority. Its keys and users divide it."""
    isolate_cache: bool = False
    """Send its requests with a `cache_salt` of its own, so that no other team can hit their cache."""
    guardrails: list[Name] = []
    """The guardrails that check its requests and answers, before those of the model."""


class KeySettings(AccessSettings):
    key: values.Secrets | None = None
    """The secret that the client sends, or a list of them during a rotation. None may be empty, or shared
    with another key."""
    key_sha256: values.Digests | None = None
    """In place of `key`: the secret's SHA-256 in hex, or a list of them."""
    team: Name | None = None
    """One of the file's teams, whose models, limits and budget also apply."""
    expires: values.Moment | None = None
    """When it stops working: a time, or the start of a date. UTC unless it has an offset."""
    admin: bool = False
    """Whether it may read `/metrics` and `/admin`, and see the fleet and everyone's usage on the page."""
    manage: bool = False
    """Whether it may change keys and teams. It implies `admin`."""
    priority: values.Priority | None = None
    """When requests wait, a lower number goes first. The default is its team's, or 0."""
    weight: Weight | None = None
    """Its own share of tokens when requests wait. The default is a part of its team's, or 1."""

    @property
    def digests(self) -> list[str]:
        if self.key_sha256:
            return [self.key_sha256] if isinstance(self.key_sha256, str) else self.key_sha256
        secrets = [self.key] if isinstance(self.key, SecretStr) else self.key or []
        return [sha256(secret.get_secret_value().encode()).hexdigest() for secret in secrets]


class StoreSettings(Settings):
    url: values.StoreUrl
    """The Redis or Valkey server, as a `redis://`, `rediss://` or `unix://` URL."""
    on_failure: Literal["allow", "deny"] = "allow"
    """What happens while the store is down to requests that have a limit, of their own or of a backend."""


class DatabaseSettings(Settings):
    url: values.DatabaseUrl
    """A SQLite file's path, or `postgresql://USER:PASSWORD@HOST/NAME`."""
    keep_requests: values.Duration = 30 * 86400.0
    """How long the ledger keeps each request's row. Daily totals are kept for good."""
    keep_responses: values.Duration | None = None
    """How long answers of the Responses API are stored, with their conversations. By default none is."""

    @model_validator(mode="before")
    @classmethod
    def _from_url(cls, data: Any) -> Any:
        return {"url": data} if isinstance(data, str) else data


class OidcSettings(Settings):
    issuer: values.IssuerUrl
    """The issuer's `https://` URL, as in the `iss` claim of its tokens."""
    audience: Name
    """The `aud` claim that a token must have."""
    user_claim: Name = "sub"
    """The claim that names the user."""
    team_claim: Name = "groups"
    """The claim that lists the user's groups. The first that is a team's name counts. Write a nested claim as
    `realm_access.roles`."""
    admin_group: Name | None = None
    """The group whose members have the `admin` right."""
    manage_group: Name | None = None
    """The group whose members have the `manage` right."""
