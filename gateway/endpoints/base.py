"""What every endpoint has, and the two kinds that a model's targets answer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeAlias, TypeVar

from msgspec import Raw, Struct

from gateway.core.errors import GatewayError, invalid_request
from gateway.core.tokens import Tokenized
from gateway.core.usage import Usage
from gateway.counting.counter import TokenCounter
from gateway.counting.estimate import SETTINGS, estimate_body
from gateway.counting.prompts import Prompt
from gateway.endpoints.span_content.tokens import TokenizeContent
from gateway.protocols.openai.errors import error_body
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.routing.affinity import affinity
from gateway.telemetry.record import Operation
from gateway.telemetry.span_content import SpanContent
from gateway.wire.json_object import JsonObject

Content = TypeVar("Content")

MAX_UNKNOWN_BYTES = 256
"""Fields that the gateway does not know are taken to be settings, if together they are no larger."""

_FIELDS_ACTED_ON = frozenset(
    {"model", "stream", "stream_options", "n", "best_of", "messages", "prompt", "input"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens"}
)
_READ_BUT_NOT_COUNTED = frozenset(
    {"functions", "suffix", "input_ids", "prompt_embeds", "input_embeds", "image_data", "system_prompt"}
    | {"previous_response_id", "conversation", "prompt", "mcp_servers", "container", "web_search_options"}
)


class ParsedRequest(Struct, Generic[Content]):
    body: JsonObject
    model: str
    """As the client named it."""
    content: Content
    """What the endpoint read from the body."""

    @property
    def stream(self) -> bool:
        return isinstance(self.content, Request) and self.content.stream


@dataclass(frozen=True)
class BaseEndpoint(ABC, Generic[Content]):
    path: str
    operation: Operation = "tokenize"
    api: Api | None = None
    format_error: Callable[[GatewayError], dict[str, Any]] = error_body
    span_content: SpanContent = field(default_factory=TokenizeContent)

    uses_tokens: ClassVar[bool] = False
    """Its tokens count against a key's token limit and budget."""
    is_preview: ClassVar[bool] = False
    """The page calls it while a person types. It has a limit of its own, and is not reported as traffic."""

    generates_text: ClassVar[bool] = False
    """Guardrails can check its answers."""

    @property
    def recalls_responses(self) -> bool:
        """Its requests can refer to stored responses."""
        return self.api is Api.RESPONSES

    def decode(self, data: bytes, content_type: str) -> JsonObject:
        return JsonObject.parse(data)

    @abstractmethod
    def parse(self, body: JsonObject) -> Content: ...

    def read(self, body: JsonObject, default_model: str | None) -> ParsedRequest[Content]:
        model, content = _requested_model(body) or default_model, self.parse(body)
        if model is None:
            raise invalid_request("The request names no model, and there is no default_model.", "model")
        return ParsedRequest(body, model, content)


class GenerationEndpoint(BaseEndpoint[Request]):
    """A model answers it, so it is counted, limited, and relayed or translated."""

    uses_tokens = True
    counted_fields: ClassVar[frozenset[str]]
    """The top-level fields that `prompts` takes into account."""
    output_field: ClassVar[str | None]
    """Where a plain answer has its generated text."""
    has_media_usage: ClassVar[bool] = False
    """It uses seconds, characters or images, which `expected_usage` reads from the request."""

    @abstractmethod
    def prompts(self, payload: Payload) -> list[Prompt]:
        """What the model will read. Raises for a shape that only the backend can judge."""

    @abstractmethod
    def opening(self, body: JsonObject) -> Iterable[Raw | bytes]:
        """The part of a conversation that every later turn repeats."""

    def estimate(self, payload: Payload) -> int:
        """The prompt's tokens, when no source has counted them."""
        return estimate_body(payload)

    def expected_usage(self, payload: Payload) -> Usage:
        """What the request itself tells of its usage. Its tokens are guesses."""
        return Usage()

    def affinity(self, body: JsonObject) -> bytes:
        return affinity(self.opening(body), body)

    def uncounted_fields(self, payload: Payload) -> list[str]:
        """The client's fields that reach the backend, and that the model may read beyond `prompts`."""
        body = payload.body
        names = (payload.request.body.names() - SETTINGS - self.counted_fields) & body.names()
        if not names:
            return []
        sent = [name for name in names if body.raw(name) != _NULL]
        if (
            _READ_BUT_NOT_COUNTED.isdisjoint(sent)
            and sum(len(body.raw(name)) for name in sent) <= MAX_UNKNOWN_BYTES
        ):
            return []
        return sent

    def may_truncate(self, body: JsonObject) -> bool:
        """Whether the backend may cut a prompt that is too long for its window."""
        return body.get("truncate_prompt_tokens") is not None

    def check_meterable(self, payload: Payload) -> None:
        """Refuse a request whose usage could not be held to a token limit or a budget."""


@dataclass(slots=True)
class TokenAnswer:
    json: Any
    results: list[Tokenized]


class TokenEndpoint(BaseEndpoint[Content]):
    """A tokenizer answers it."""

    @abstractmethod
    async def answer(self, content: Content, counter: TokenCounter) -> TokenAnswer: ...

    def fall_back(self, content: Content, error: GatewayError) -> TokenAnswer:
        """What to answer when no target could."""
        raise error


Endpoint: TypeAlias = BaseEndpoint[Any]

_NULL = Raw(b"null")


def _requested_model(body: JsonObject) -> str | None:
    """Also refuses other spellings of the fields that the gateway acts on: some backends ignore case."""
    for name in body.names() - _FIELDS_ACTED_ON:
        if (folded := name.casefold()) in _FIELDS_ACTED_ON:
            raise invalid_request(f"The field {name!r} must be spelled {folded!r}.", name)
    model = body.get("model")
    if model is not None and type(model) is not str:
        raise invalid_request("model must be a string.", "model")
    return model or None
