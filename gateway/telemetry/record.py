"""A finished request, as the pipeline hands it to metrics, spans and the access log."""

from typing import Literal, TypeAlias

from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.tokens import Tokenized
from gateway.core.usage import Usage
from gateway.protocols.request import Api
from gateway.wire.json_object import JsonObject

Operation: TypeAlias = Literal["chat", "text_completion", "embeddings", "tokenize", "detokenize"]

CLIENT_LEFT = 499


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

    api: Api | None = None
    body: JsonObject | None = None
    """None when the request was refused before it could be read."""
    stream: bool = False

    model: str | None = None
    """The name or pattern in the configuration. None when the request matched none."""
    original_model: str | None = None
    """What the client sent. Under a pattern this is any text, and so are the next two."""
    request_model: str | None = None
    response_model: str | None = None
    backend: str | None = None
    provider: str | None = None
    attempts: int = 0

    status: int = CLIENT_LEFT
    """For a stream that broke after its 200, the status of its error."""
    error: GatewayError | None = None
    usage: Usage | None = None
    """What the backend reported or, for a stream cut short, the prompt and the output so far."""
    cost: float | None = None
    """USD, when the target has a price."""
    tokenized: list[Tokenized] | None = None
    """The answers of a token route, one per prompt."""
