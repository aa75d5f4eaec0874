"""The settings of the YAML file. A loaded `Config` is immutable, complete and consistent."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, SecretStr


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class ServerSettings(Settings):
    host: str = "127.0.0.1"
    port: int = 8080
    workers: int = 1
    max_body: int = 64 * 2**20
    upload_timeout: float = 30.0
    """How long a client may pause while sending a body."""
    drain: float = 30.0
    heartbeat: float = 15.0
    access_log: bool = True
    allow_anonymous: bool = False
    admin_port: int | None = None
    admin_host: str = "127.0.0.1"
    grpc: str | None = None


class TimeoutSettings(Settings):
    connect: float = 5.0
    first_byte: float = 600.0
    idle: float = 300.0


class BackendSettings(Settings):
    type: str
    url: str | None = None
    api_key: SecretStr | None = None
    """After loading, this also holds what `api_key_file` held."""
    api_key_file: Path | None = None
    headers: dict[str, SecretStr] = {}
    timeouts: TimeoutSettings = TimeoutSettings()
    discover: Literal["dns"] | None = None


class PlainSettings(BackendSettings):
    type: Literal["openai", "vllm", "sglang", "llamacpp", "ollama", "anthropic", "gemini"]


class AzureSettings(BackendSettings):
    type: Literal["azure"]
    api_version: str | None = None


class VertexSettings(BackendSettings):
    type: Literal["vertex"]
    project: str
    region: str = "global"
    api: Literal["anthropic"] | None = None


class BedrockSettings(BackendSettings):
    type: Literal["bedrock"]
    region: str
    api: Literal["anthropic"] | None = None


class EmbeddedSettings(BackendSettings):
    type: Literal["embedded"]


AnyBackendSettings = Annotated[
    PlainSettings | AzureSettings | VertexSettings | BedrockSettings | EmbeddedSettings,
    Field(discriminator="type"),
]


class Price(Settings):
    """USD per million tokens."""

    input: float
    output: float = 0.0
    cached_input: float | None = None
    cache_write: float | None = None


class When(Settings):
    headers: dict[str, str]


class BodyEdits(Settings):
    defaults: dict[str, Any] = {}
    set: dict[str, Any] = {}
    remove: list[str] = []


class TokenSettings(Settings):
    """What a target may set for itself, or take from its model."""

    tokenizer: str | None = None
    chat_template: Path | None = None
    context_window: int | None = None
    price: Price | None = None


class TargetSettings(TokenSettings):
    backend: str
    model: str | None = None
    weight: float = 1
    priority: int = 0
    when: When | None = None
    body: BodyEdits | None = None


class ModelSettings(TokenSettings):
    """After loading, the first-priority targets already hold the model's token settings."""

    clamp_max_tokens: bool = False
    balance: Literal["weighted", "least_busy", "prefix"] = "weighted"
    attempts: int = 3
    targets: list[TargetSettings] = []


class LimitSettings(Settings):
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    concurrent: int | None = None


class BudgetSettings(Settings):
    usd: float
    per: Literal["day", "month"] = "month"


class KeySettings(Settings):
    key: SecretStr | None = None
    key_sha256: str | None = None
    models: list[str] | None = None
    admin: bool = False
    limits: LimitSettings | None = None
    budget: BudgetSettings | None = None


class StoreSettings(Settings):
    url: SecretStr
    on_failure: Literal["allow", "deny"] = "allow"


class Config(Settings):
    server: ServerSettings = ServerSettings()
    backends: dict[str, AnyBackendSettings] = {}
    models: dict[str, ModelSettings]
    default_model: str | None = None
    keys: dict[str, KeySettings] = {}
    store: StoreSettings | None = None
