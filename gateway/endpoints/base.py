"""The two kinds of endpoint that the pipeline runs."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Generic, TypeAlias, TypeVar

from gateway.core.errors import GatewayError, invalid_request
from gateway.core.tokens import Tokenized
from gateway.counting.counter import Counter
from gateway.endpoints.span_content.tokens import TokenizeContent
from gateway.protocols.openai.errors import error_body
from gateway.protocols.request import Api, Request
from gateway.telemetry.record import Operation
from gateway.telemetry.span_content import SpanContent
from gateway.wire.json_object import JsonObject

Question = TypeVar("Question")
Dialect: TypeAlias = Callable[[GatewayError], dict[str, Any]]


@dataclass(frozen=True)
class GenerationEndpoint:
    """A model answers it, so it is counted, limited, and relayed or translated."""

    path: str
    operation: Operation
    api: Api
    parse: Callable[[JsonObject], Request]
    span_content: SpanContent
    format_error: Dialect = error_body


@dataclass(slots=True)
class TokenAnswer:
    json: Any
    results: list[Tokenized]


@dataclass(frozen=True)
class TokenEndpoint(ABC, Generic[Question]):
    """A tokenizer answers it."""

    path: str
    operation: Operation = "tokenize"
    api: Api | None = None
    format_error: Dialect = error_body
    span_content: SpanContent = field(default_factory=TokenizeContent)

    @abstractmethod
    def parse(self, body: JsonObject) -> Question: ...

    @abstractmethod
    async def answer(self, question: Question, counter: Counter) -> TokenAnswer: ...

    def fall_back(self, question: Question, error: GatewayError) -> TokenAnswer:
        """What to answer when no target could."""
        raise error


Endpoint: TypeAlias = GenerationEndpoint | TokenEndpoint[Any]

_DECISIVE_FIELDS = frozenset(
    {"model", "stream", "stream_options", "n", "best_of", "messages", "prompt", "input"}
    | {"max_tokens", "max_completion_tokens", "max_output_tokens"}
)


def requested_model(body: JsonObject) -> str | None:
    """Also refuses other spellings of the fields that the gateway acts on: some backends ignore case."""
    for name in body.names() - _DECISIVE_FIELDS:
        if (folded := name.casefold()) in _DECISIVE_FIELDS:
            raise invalid_request(f"The field {name!r} must be spelled {folded!r}.", name)
    model = body.get("model")
    if model is not None and type(model) is not str:
        raise invalid_request("model must be a string.", "model")
    return model or None
