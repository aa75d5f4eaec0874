"""A finished request, as the pipeline hands it to metrics, spans and the access log."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

from msgspec import Struct

from gateway.core.cache_miss import CacheMiss
from gateway.core.errors import GatewayError
from gateway.core.tokens import Tokenized
from gateway.core.usage import Usage
from gateway.protocols.request import Api
from gateway.telemetry.span_content import SpanContent
from gateway.wire.json_object import JsonObject

Operation: TypeAlias = Literal[
    "chat",
    "text_completion",
    "embeddings",
    "rerank",
    "moderation",
    "speech",
    "transcription",
    "translation",
    "image_generation",
    "image_edit",
    "tokenize",
    "detokenize",
    "stored_response",
]

CLIENT_LEFT = 499


class Tried(Struct, gc=False):
    """One call to a backend."""

    backend: str
    status: int
    error: str | None
    """Its code. After a failure of the backend's own, the redacted message follows."""


class Record(Struct, kw_only=True):
    operation: Operation
    route: str
    request_id: str
    started: float
    """All times are `time.monotonic()`."""
    first_token: float | None = None
    ended: float = 0.0
    client: str | None = None
    """The peer's address."""
    key: str | None = None
    """The key's name."""
    key_id: str = ""
    """Set if the key was made at run time."""
    team: str | None = None
    user: str | None = None

    api: Api | None = None
    span_content: SpanContent = SpanContent()
    body: JsonObject | None = None
    """None when the request was refused before it could be read."""
    stream: bool = False

    model: str | None = None
    """The name or pattern in the configuration. None when the request matched none."""
    original_model: str | None = None
    """The name that the client sent. Under a pattern, this and the next two can be any text."""
    request_model: str | None = None
    response_model: str | None = None
    backend: str | None = None
    provider: str | None = None
    attempts: int = 0
    tried: Sequence[Tried] = ()
    """Set only for the ledger."""
    priority: int = 0
    queue_wait: float | None = None
    """Seconds, if it had to wait for a replica."""
    cache_miss: CacheMiss | None = None

    status: int = CLIENT_LEFT
    """For a stream that broke after its 200, the status of its error."""
    error: GatewayError | None = None
    usage: Usage | None = None
    """What the request is charged for, whether reported or estimated."""
    cost: float | None = None
    """USD, when the target has a price."""
    tokenized: list[Tokenized] | None = None
    """The answers of a token route, one per prompt."""

    @property
    def is_unpriced(self) -> bool:
        """It used tokens whose price is unknown, which is not the same as free."""
        return self.cost is None and self.usage is not None and self.tokenized is None
