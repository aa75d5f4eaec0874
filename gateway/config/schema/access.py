"""Who may call, and how much."""

from typing import Annotated, Literal

from pydantic import Field

from gateway.config import values
from gateway.config.schema.base import Settings
from gateway.config.values import Name, PositiveInt


class LimitSettings(Settings):
    requests_per_minute: PositiveInt | None = None
    """Requests in any 60 seconds."""
    tokens_per_minute: PositiveInt | None = None
    """Prompt and generated tokens in any 60 seconds."""
    concurrent: PositiveInt | None = None
    """Requests in flight at once."""


class BudgetSettings(Settings):
    usd: Annotated[float, Field(gt=0)]
    """What the key may spend in each period."""
    per: Literal["day", "month"] = "month"
    """The calendar period, in UTC."""


class KeySettings(Settings):
    key: values.HeaderValue | None = None
    """The secret that the client sends."""
    key_sha256: values.Sha256 | None = None
    """The secret's SHA-256 in hex, instead of key."""
    models: list[Name] | None = None
    """The names or patterns that it may use. The default is all."""
    admin: bool = False
    """Whether it may read /metrics and the status in /ui."""
    limits: LimitSettings | None = None
    """Rate limits, over all of its models."""
    budget: BudgetSettings | None = None
    """A spending limit. It needs a store. The key is never sent to a target that has no price."""
    priority: int = 0
    """When requests wait, a lower priority goes first."""
    weight: Annotated[float, Field(ge=10**-6, le=10**9)] = 1
    """Its share of tokens among the waiting keys of its priority."""


class StoreSettings(Settings):
    url: values.StoreUrl
    """The Redis or Valkey server, such as redis://valkey:6379/0."""
    on_failure: Literal["allow", "deny"] = "allow"
    """What happens to limited requests while the store is down."""
