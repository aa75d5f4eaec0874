"""The top level of the file."""

from gateway.config import values
from gateway.config.schema.access import (
    DatabaseSettings,
    KeySettings,
    OidcSettings,
    StoreSettings,
    TeamSettings,
)
from gateway.config.schema.backends import (
    AnyBackendSettings,
)
from gateway.config.schema.base import Settings
from gateway.config.schema.guardrails import GuardrailSettings
from gateway.config.schema.models import ModelSettings
from gateway.config.schema.server import ServerSettings
from gateway.config.values import Name


class Config(Settings):
    server: ServerSettings = ServerSettings()
    """How the gateway listens. The flags of `gateway serve` override it."""
    backends: dict[values.BackendName, AnyBackendSettings] = {}
    """Engines and providers, under names of your choice. A name must be ASCII, since it is sent in a
    header."""
    models: dict[Name, ModelSettings]
    """The names that clients send. In a pattern, `*` stands for any text."""
    default_model: Name | None = None
    """The model for requests that name none. A file's only model is the default, unless it is a pattern."""
    teams: dict[Name, TeamSettings] = {}
    """Groups of keys and users that share models, limits and a budget."""
    keys: dict[Name, KeySettings] = {}
    """Who may call, under names for logs and metrics. With no `keys`, `teams`, `database` or `oidc`, anyone
    may."""
    store: StoreSettings | None = None
    """Where workers and gateways share limits, budgets and scheduling. Without one, each process keeps its
    own in memory."""
    database: DatabaseSettings | None = None
    """Holds the usage ledger, and keys and teams made at run time. You can write just its URL in place of
    the section."""
    oidc: OidcSettings | None = None
    """Accept the bearer tokens of an OpenID Connect issuer as keys."""
    guardrails: dict[Name, GuardrailSettings] = {}
    """Services that can block or rewrite texts, under names that models and teams refer to."""

    @property
    def authenticates(self) -> bool:
        """Whether it has any way to tell who is calling."""
        return bool(self.keys or self.teams or self.database or self.oidc)

    @property
    def allows_anonymous(self) -> bool:
        return not self.keys and (self.server.allow_anonymous or not self.authenticates)
