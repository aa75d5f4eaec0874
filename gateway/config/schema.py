"""The settings of the YAML file. A loaded `Config` is immutable, complete and consistent.

The docstring under each setting is what editors show for it.
"""

from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from gateway.config import values
from gateway.config.values import Duration, Name, PositiveInt, Usd


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _normalize(cls, data: Any) -> Any:
        """Drop nulls, which mean the default, and put choices in lower case."""
        if not isinstance(data, dict):
            return {} if data is None else data
        normalized: dict[str, Any] = {}
        for key, value in data.items():
            if (field := cls.model_fields.get(key)) is None:
                # pydantic rejects the key and reports this as its input, so the error can suggest a name.
                normalized[key] = tuple(cls.model_fields)
            elif value is not None:
                is_choice = Literal in map(get_origin, (field.annotation, *get_args(field.annotation)))
                normalized[key] = value.lower() if is_choice and isinstance(value, str) else value
        return normalized


class ServerSettings(Settings):
    host: values.Host = "127.0.0.1"
    """The address to listen on. Beyond loopback, this needs keys or allow_anonymous."""
    port: values.Port = 8080
    """The port to listen on. With 0, the system picks one."""
    workers: Annotated[int, Field(gt=0, le=1024)] = 1
    """How many processes serve. With several, limits need a store."""
    max_body: values.Size = 64 * 2**20
    """The largest request body, before and after decompression, such as 64MiB."""
    max_buffered: values.Size = 2**30
    """The request and answer bytes that one worker holds at once, after decompression. The default is
    1GiB or four times max_body, whichever is larger."""
    upload_timeout: Duration = 30.0
    """How long a client may pause while sending a body."""
    drain: values.DurationOrZero = 30.0
    """How long requests may finish after SIGTERM."""
    heartbeat: Duration = 15.0
    """How long a stream may be quiet before the client gets an SSE comment."""
    access_log: bool = True
    """Log one line per request, never prompts or keys."""
    allow_anonymous: bool = False
    """Must be true to listen beyond loopback with no keys."""
    admin_port: values.Port | None = None
    """When set, /metrics moves to this port and needs no key there."""
    admin_host: values.Host = "127.0.0.1"
    """The address of admin_port."""
    grpc: values.GrpcAddress | None = None
    """Where to serve the gRPC tokenizer: unix:/path/to.socket or host:port."""


class TimeoutSettings(Settings):
    connect: Duration = 5.0
    """How long opening a connection may take."""
    first_byte: Duration = 600.0
    """How long the backend may take to begin its answer."""
    idle: Duration = 300.0
    """How long the backend may pause within its answer."""


class BackendSettings(Settings):
    type: str
    """The engine or provider."""
    url: values.HttpUrl | None = None
    """The base URL. Engines and azure need one; other providers have a default."""
    api_key: values.HeaderValue | None = None
    """The gateway's own key for this backend."""
    api_key_file: Path | None = None
    """A file that is read into api_key."""
    headers: dict[values.SentHeaderName, values.HeaderValue] = {}
    """Sent with every request to this backend."""
    timeouts: TimeoutSettings = TimeoutSettings()
    """Limits on waiting. There is none on total time."""
    discover: Literal["dns"] | None = None
    """With dns, every address of the URL's host is a replica."""


class PlainSettings(BackendSettings):
    type: Literal["openai", "vllm", "sglang", "llamacpp", "ollama", "anthropic", "gemini"]


class AzureSettings(BackendSettings):
    type: Literal["azure"]
    api_version: values.UrlComponent | None = None
    """The dated version of Azure's API, such as 2024-10-21."""


class VertexSettings(BackendSettings):
    type: Literal["vertex"]
    project: values.UrlComponent
    """The Google Cloud project."""
    region: values.UrlComponent = "global"
    """The location, such as us-central1."""
    api: Literal["anthropic"] | None = None
    """With anthropic, speak Claude's own format instead of Gemini's."""


class BedrockSettings(BackendSettings):
    type: Literal["bedrock"]
    region: values.UrlComponent
    """The AWS region, such as us-east-1."""
    api: Literal["anthropic"] | None = None
    """With anthropic, speak Claude's own format instead of Converse."""


class EmbeddedSettings(BackendSettings):
    type: Literal["embedded"]


def _lower_type(data: Any) -> Any:
    """pydantic picks the class by `type` before `Settings._normalize` runs."""
    has_type = isinstance(data, dict) and isinstance(data.get("type"), str)
    return {**data, "type": data["type"].lower()} if has_type else data


AnyBackendSettings = Annotated[
    PlainSettings | AzureSettings | VertexSettings | BedrockSettings | EmbeddedSettings,
    Field(discriminator="type"),
    BeforeValidator(_lower_type),
]


class Price(Settings):
    input: Usd
    """USD per million prompt tokens."""
    output: Usd = 0.0
    """USD per million generated tokens."""
    cached_input: Usd | None = None
    """USD per million prompt tokens read from a cache. The default is the input price."""
    cache_write: Usd | None = None
    """USD per million prompt tokens written to a cache. The default is the input price."""


class When(Settings):
    headers: Annotated[dict[values.HeaderName, str], Field(min_length=1)]
    """The headers that a request must have, with exactly these values."""


class BodyEdits(Settings):
    defaults: dict[values.BodyField, values.Json] = {}
    """Fields to add where the request has none."""
    set: dict[values.BodyField, values.Json] = {}
    """Fields to set whatever the request says."""
    remove: list[values.BodyField] = []
    """Top-level fields to take out."""


class TokenSettings(Settings):
    """Settings that a target can set itself or inherit from its model."""

    tokenizer: Name | None = None
    """A Hugging Face model id, a folder, a tokenizer.json, tiktoken:ENCODING, characters, backend:NAME
    or grpc:ADDRESS. Without one, the engine or provider is asked."""
    chat_template: Path | None = None
    """A Jinja file, for an engine that runs with another template than the tokenizer's."""
    context_window: PositiveInt | None = None
    """How many tokens fit. Without this, the engine is asked."""
    price: Price | None = None
    """USD per million tokens, for cost metrics and budgets."""


class TargetSettings(TokenSettings):
    backend: Name
    """One of the names under backends."""
    model: Name | None = None
    """The model's name at the backend. The default is the name that the client sent."""
    weight: Annotated[float, Field(ge=0, le=10**9)] = 1
    """Its share of the traffic at its priority. With 0, it serves only when no other can."""
    priority: int = 0
    """Lower goes first; higher is a fallback."""
    when: When | None = None
    """Serve only matching requests. For those, it is tried before targets that have no condition."""
    body: BodyEdits | None = None
    """Changes to the body that is sent to the backend."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"backend": data} if isinstance(data, str) else data


class ModelSettings(TokenSettings):
    """After loading, the first-priority targets already hold the model's token settings."""

    clamp_max_tokens: bool = False
    """Lower a request's token maximum to what fits the context window."""
    balance: Literal["weighted", "least_busy", "prefix"] = "weighted"
    """How to choose among targets of one priority."""
    attempts: PositiveInt = 3
    """Backend calls per request, over all targets."""
    targets: list[TargetSettings] = []
    """Where requests go. With none, the model serves only the token routes."""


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
    """A spending limit. It needs a store, and a price on every target that the key may use."""


class StoreSettings(Settings):
    url: values.StoreUrl
    """The Redis or Valkey server, such as redis://valkey:6379/0."""
    on_failure: Literal["allow", "deny"] = "allow"
    """What happens to limited requests while the store is down."""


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
