"""The top level of the file."""

from gateway.config import values
from gateway.config.schema.access import KeySettings, StoreSettings
from gateway.config.schema.backends import (
    AnyBackendSettings,
)
from gateway.config.schema.base import Settings
from gateway.config.schema.models import ModelSettings
from gateway.config.schema.server import ServerSettings
from gateway.config.values import Name


class Config(Settings):
    server: ServerSettings = ServerSettings()
    """How the gateway listens."""
    backends: dict[values.BackendName, AnyBackendSettings] = {}
    """Engines and providers, under names of your choice."""
    models: dict[Name, ModelSettings]
    """The names that clients send. In a pattern, * stands for any text."""
    default_model: Name | None = None
    """For requests that name none. Implied when there is one model."""
    keys: dict[Name, KeySettings] = {}
    """Who may call, under names for logs and metrics. With none, anyone may."""
    store: StoreSettings | None = None
    """Where workers and gateways share limits and budgets. Without one, limits live in memory."""
