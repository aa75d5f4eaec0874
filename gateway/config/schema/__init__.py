"""The settings of the YAML file. A loaded `Config` is immutable, complete and consistent.

The docstring under each setting is what editors and docs/settings.md show for it. After a change, run
`python -m tests.docs.settings`.
"""

from gateway.config.schema.access import (
    AccessSettings,
    BudgetSettings,
    DatabaseSettings,
    KeySettings,
    LimitSettings,
    OidcSettings,
    StoreSettings,
    TeamSettings,
)
from gateway.config.schema.backends import (
    AnyBackendSettings,
    AzureSettings,
    BackendSettings,
    BedrockSettings,
    EmbeddedSettings,
    KvEventSettings,
    OpenAISettings,
    PlainSettings,
    TimeoutSettings,
    VertexSettings,
)
from gateway.config.schema.base import Settings
from gateway.config.schema.guardrails import GuardrailSettings
from gateway.config.schema.models import (
    BodyEdits,
    FallbackTarget,
    ModelSettings,
    Price,
    QueueSettings,
    TargetSettings,
    TokenSettings,
    When,
)
from gateway.config.schema.root import Config
from gateway.config.schema.server import ServerSettings, TlsSettings

__all__ = [
    "AccessSettings",
    "AnyBackendSettings",
    "AzureSettings",
    "BackendSettings",
    "BedrockSettings",
    "BodyEdits",
    "BudgetSettings",
    "Config",
    "DatabaseSettings",
    "EmbeddedSettings",
    "FallbackTarget",
    "GuardrailSettings",
    "KeySettings",
    "KvEventSettings",
    "LimitSettings",
    "ModelSettings",
    "OidcSettings",
    "OpenAISettings",
    "PlainSettings",
    "Price",
    "QueueSettings",
    "ServerSettings",
    "Settings",
    "StoreSettings",
    "TargetSettings",
    "TeamSettings",
    "TimeoutSettings",
    "TlsSettings",
    "TokenSettings",
    "VertexSettings",
    "When",
]
