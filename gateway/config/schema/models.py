"""The `models` section."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from gateway.config import values
from gateway.config.schema.base import Settings
from gateway.config.values import Duration, Name, PositiveInt, Usd


class Price(Settings):
    input: Usd | None = None
    """USD per million prompt tokens. It is required, unless the price is by another unit."""
    output: Usd = 0.0
    """USD per million generated tokens."""
    cached_input: Usd | None = None
    """USD per million prompt tokens read from a cache. The default is the input price."""
    cache_write: Usd | None = None
    """USD per million prompt tokens written to a cache. The default is the input price."""
    cache_write_1h: Usd | None = None
    """USD per million prompt tokens written to a cache for an hour. The default is twice the input price."""
    per_request: Usd | None = None
    """USD per request."""
    per_image: Usd | None = None
    """USD per generated or edited image."""
    per_minute: Usd | None = None
    """USD per minute of audio that is transcribed or translated."""
    per_million_characters: Usd | None = None
    """USD per million characters that are spoken."""


class When(Settings):
    headers: Annotated[dict[values.HeaderName, str], Field(min_length=1)] | None = None
    """The headers that a request must have, with exactly these values."""
    teams: Annotated[list[Name], Field(min_length=1)] | None = None
    """The caller must be in one of these teams."""
    keys: Annotated[list[Name], Field(min_length=1)] | None = None
    """The caller must use one of these keys."""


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
    """`auto`, a Hugging Face model id, a folder, a `tokenizer.json`, a GGUF file, `tiktoken:ENCODING`,
    `characters`, `backend:NAME` or `grpc:ADDRESS`. Without one, the engine or provider is asked."""
    chat_template: Path | None = None
    """A Jinja file, for an engine that runs with another template than the tokenizer's. It needs `auto`, a
    Hugging Face or a GGUF `tokenizer`, and is not allowed on `embedded`."""
    context_window: PositiveInt | None = None
    """How many tokens fit. Without this, the engine is asked."""
    max_output_tokens: PositiveInt | None = None
    """The most tokens that the model generates. Without this, it is learned from a refusal."""
    price: Price | None = None
    """For cost metrics and budgets. The default is the provider's listed price."""


class TargetSettings(TokenSettings):
    backend: Name
    """One of the names under `backends`."""
    model: Name | None = None
    """The model's name at the backend. The default is the name that the client sent. Under a pattern, `*`
    stands for the text that the pattern matched."""
    weight: Annotated[float, Field(ge=0, le=10**9)] = 1
    """Its share of the traffic at its priority. With 0, it serves only when no other can."""
    priority: int = 0
    """Targets with a lower number are tried first. The others are fallbacks."""
    when: When | None = None
    """Serve only requests that meet every given condition. They try it before targets that have none."""
    body: BodyEdits | None = None
    """Changes to the body that is sent to the backend."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, data: Any) -> Any:
        return {"backend": data} if isinstance(data, str) else data


class FallbackTarget(TargetSettings):
    """A target that a model has from one of its `fallbacks`. No file can write one."""

    fallback: str
    """That model's name."""
    depth: int
    """Its place among the fallbacks, from 1."""
    guardrails: list[str]
    clamp_max_tokens: bool
    cache_prompts: bool
    """These three are that model's."""


class QueueSettings(Settings):
    max_wait: Duration = 30.0
    """How long a request may wait before it gets a 503."""
    max_length: PositiveInt = 1024
    """How many requests may wait in each process."""
    spill_after: values.DurationOrZero | None = None
    """A request that has waited this long may also go to the targets of the next priority."""


class ModelSettings(TokenSettings):
    """After loading, the first-priority targets already hold the model's token settings, and the
    fallbacks' targets follow its own."""

    aliases: list[Name] = []
    """Other names for it. Permissions, limits and the backend all see the model's own name."""
    fallbacks: list[Name] = []
    """Other models, whose targets follow this one's."""
    guardrails: list[Name] = []
    """The guardrails that check its requests and answers, in this order."""
    clamp_max_tokens: bool = False
    """Lower a request's maximum output tokens to what fits the context window and `max_output_tokens`."""
    cache_prompts: bool = False
    """Add Claude's cache marks to requests that have none."""
    balance: Literal["weighted", "least_busy", "prefix", "tokens"] = "weighted"
    """How to choose among targets of one priority. For a pool of replicas, use `tokens`."""
    queue: QueueSettings = QueueSettings()
    """Where requests wait, with `balance: tokens` or a backend's `max_concurrent` or `limits`."""
    attempts: PositiveInt = 3
    """The most backend calls for one request, over all targets."""
    targets: list[TargetSettings] = []
    """Where requests go. A backend's name alone is a target too. With none, the model needs a `tokenizer` and
    serves only the token routes."""
