"""The `backends` section."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from gateway.config import values
from gateway.config.schema.base import Settings
from gateway.config.values import Duration, PositiveInt
from gateway.config.vendors import VENDORS, ApiName


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


class TimeoutSettings(Settings):
    connect: Duration = 5.0
    """How long opening a connection may take, with its DNS look-up."""
    first_byte: Duration = 600.0
    """How long the backend may take to begin its answer."""
    idle: Duration = 300.0
    """How long the backend may pause within its answer."""


class QuotaSettings(Settings):
    requests_per_minute: PositiveInt | None = None
    """Requests in any 60 seconds."""
    tokens_per_minute: PositiveInt | None = None
    """Prompt and generated tokens in any 60 seconds."""


class KvEventSettings(Settings):
    port: values.RemotePort = 5557
    """The port of the engine's ZeroMQ publisher."""
    replay_port: values.RemotePort | None = None
    """The port where the engine repeats events that were missed, if it has one."""


class BackendSettings(Settings):
    type: str
    """The engine or provider."""
    url: values.HttpUrl | None = None
    """The base URL, with no user or password. Engines and `azure` need one, other providers have a default,
    and `embedded` takes none."""
    api_key: values.HeaderValue | None = None
    """The gateway's own key for this backend. An empty value means no key."""
    api_key_file: Path | None = None
    """A file that holds the key, in place of `api_key`. It is read at each load, without surrounding white
    space."""
    headers: dict[values.SentHeaderName, values.HeaderValue] = {}
    """Headers to send with every request. `Host`, `Content-Length`, `Transfer-Encoding` and `Connection`
    cannot be set."""
    timeouts: TimeoutSettings = TimeoutSettings()
    """Limits on waiting. The total time has no limit."""
    discover: Literal["dns"] | None = None
    """With `dns`, every address of the URL's host is a replica."""
    max_concurrent: PositiveInt | None = None
    """The most requests that each replica runs at once. Further ones wait in the model's queue."""
    limits: QuotaSettings | None = None
    """The provider's quota. Requests beyond it wait in the model's queue."""
    drain: values.Drain = False
    """With `true`, or a list of replicas' IP addresses, those replicas get no new requests."""
    kv_events: KvEventSettings | None = None
    """Where each vLLM or SGLang replica publishes the changes to its prefix cache, for `balance: tokens`."""


class PlainSettings(BackendSettings):
    type: Literal["vllm", "sglang", "llamacpp", "ollama", "anthropic", "gemini"]


class OpenAISettings(BackendSettings):
    apis: Annotated[list[Annotated[ApiName, BeforeValidator(_lower)]], Field(min_length=1)] | None = None
    """Which of OpenAI's two APIs it serves. Without this, that is learned for each model."""


class CompatibleSettings(OpenAISettings):
    type: Literal[("openai", *VENDORS)]  # type: ignore[valid-type]


class AzureSettings(OpenAISettings):
    type: Literal["azure"]
    api_version: values.UrlComponent | None = None
    """The dated version of Azure's API, such as 2024-10-21."""


class VertexSettings(BackendSettings):
    type: Literal["vertex"]
    project: values.UrlComponent | None = None
    """The Google Cloud project. It is required, unless there is a `google_api_key`."""
    google_api_key: values.HeaderValue | None = None
    """A Google API key, in place of the bearer token `api_key`."""
    region: values.UrlComponent = "global"
    """The location, such as us-central1."""
    api: Literal["anthropic"] | None = None
    """With `anthropic`, speak Claude's own format instead of Gemini's."""


class BedrockSettings(BackendSettings):
    type: Literal["bedrock"]
    region: values.UrlComponent
    """The AWS region, such as us-east-1."""
    api: Literal["anthropic"] | None = None
    """With `anthropic`, speak Claude's own format instead of Converse."""


class EmbeddedSettings(BackendSettings):
    type: Literal["embedded"]


def _lower_type(data: Any) -> Any:
    """pydantic picks the class by `type` before `Settings._normalize` runs."""
    has_type = isinstance(data, dict) and isinstance(data.get("type"), str)
    return {**data, "type": data["type"].lower()} if has_type else data


AnyBackendSettings = Annotated[
    CompatibleSettings | PlainSettings | AzureSettings | VertexSettings | BedrockSettings | EmbeddedSettings,
    Field(discriminator="type"),
    BeforeValidator(_lower_type),
]
