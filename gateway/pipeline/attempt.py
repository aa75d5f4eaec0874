"""One try at one target."""

from time import monotonic

from msgspec import Struct, field

from gateway.backends.base import Backend
from gateway.core.cache_miss import CacheMiss
from gateway.core.errors import GatewayError
from gateway.core.text import printable
from gateway.core.tokens import Tokenized
from gateway.core.usage import Usage
from gateway.pipeline.held_stream import HeldStream
from gateway.protocols.stream import StreamCodec
from gateway.routing.candidate import Candidate
from gateway.scheduling.placement import Placement
from gateway.telemetry.access_log import MAX_TEXT, safe_code
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.record import CLIENT_LEFT, Tried

_OUTCOME_OF_CODE: dict[str | None, str] = {
    "backend_timeout": "timeout",
    "backend_unreachable": "unreachable",
    "bad_backend_response": "bad_response",
    "backend_auth_failed": "auth_failed",
    "overloaded": "cancelled",
}


class Attempt(Struct):
    """The send stage fills it in as it goes, so that it is complete however that stage ends."""

    earlier_calls: int
    """The calls to backends that this request has made before."""
    backend: Backend | None = None
    """None if a tokenizer answered without the target's backend."""
    request_model: str | None = None
    called_backend: bool = False
    """False if the answer came from a tokenizer or a cache."""
    headers: dict[str, str] = field(default_factory=dict)
    """For the client."""
    codec: StreamCodec | None = None
    """It writes the event for an error in a stream."""
    held: HeldStream | None = None
    stream_is_open: bool = False
    """The client has been sent a 200. From then on nothing is retried, and errors are events."""
    unsent: bytearray = field(default_factory=bytearray)
    """Output of the stream that the client has not been sent."""
    first_token: float | None = None
    response_model: str | None = None
    stored_id: str | None = None
    issuer: str | None = None
    """The replica, if its provider may have stored the answer."""
    reported: Usage | None = None
    """What the backend reported for a whole answer."""
    usage: Usage | None = None
    """The reported usage, with estimates for what it lacks. None if nothing is charged."""
    cost: float | None = None
    tokenized: list[Tokenized] | None = None
    placement: Placement[Candidate] | None = None
    """Set if the model is scheduled."""
    cache_miss: CacheMiss | None = None
    failure: Tried | None = None
    """How the call ended, if it did not succeed."""

    @property
    def calls(self) -> int:
        return self.earlier_calls + self.called_backend

    def begin_call(self, backend: Backend, model: str | None, metrics: Metrics) -> None:
        self.backend, self.request_model, self.called_backend = backend, model, True
        metrics.in_flight(self.backend.name, 1)

    def record_first_token(self) -> None:
        self.first_token = monotonic()
        if self.placement is not None:
            self.placement.record_first_token()

    def end_call(self, error: BaseException | None, metrics: Metrics) -> None:
        assert self.backend is not None
        metrics.in_flight(self.backend.name, -1)
        if self.called_backend:
            metrics.attempt(self.backend.name, "success" if error is None else _outcome(error))
        if isinstance(error, GatewayError):
            self.backend.redact(error)
        if error is not None:
            self.failure = _failure(self.backend.name, error)


def _failure(backend: str, error: BaseException) -> Tried:
    if not isinstance(error, GatewayError):
        return Tried(backend, 500 if isinstance(error, Exception) else CLIENT_LEFT, _outcome(error))
    code = safe_code(error.code) or safe_code(error.type) or _outcome(error)
    # A refusal's message can quote the prompt.
    message = f": {printable(error.message[:MAX_TEXT])[:MAX_TEXT]}" if error.status >= 500 else ""
    return Tried(backend, error.status, code + message)


def _outcome(error: BaseException) -> str:
    if not isinstance(error, GatewayError):
        return "internal_error" if isinstance(error, Exception) else "cancelled"
    if error.fault != "status":
        return _OUTCOME_OF_CODE.get(error.code, "client_error")
    if error.status in (401, 429):
        return "auth_failed" if error.status == 401 else "rate_limited"
    return "server_error" if error.status >= 500 else "client_error"
