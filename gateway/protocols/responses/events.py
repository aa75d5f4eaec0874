"""The numbered events of a Responses stream."""

from gateway.core.errors import GatewayError
from gateway.protocols.openai.errors import error_body
from gateway.protocols.values import Json
from gateway.wire.sse import sse

FINAL_EVENTS = frozenset({"response.completed", "response.incomplete", "response.failed"})


class EventSequence:
    def __init__(self, first: int = 0) -> None:
        self._next = first

    def event(self, kind: str, fields: Json) -> bytes:
        number = self._next
        self._next = number + 1
        return sse({"type": kind, "sequence_number": number, **fields}, kind)

    def opening(self, response: Json) -> bytes:
        fields = {"response": response}
        return self.event("response.created", fields) + self.event("response.in_progress", fields)

    def failure(self, response: Json, error: GatewayError) -> bytes:
        """Two events, as OpenAI sends them: its SDK raises on the first, and Codex reads the second."""
        fields = {"code": error.code, "message": error.message, "param": error.param, **error_body(error)}
        failed = response | {"status": "failed", "error": {"code": _code(error), "message": error.message}}
        return self.event("error", fields) + self.event("response.failed", {"response": failed})


def _code(error: GatewayError) -> str:
    """A standard code, because clients use it to decide on a retry and do not know the gateway's."""
    if error.code and (error.fault == "status" or error.is_overflow):
        return error.code
    if error.status == 429:
        return "rate_limit_exceeded"
    return "invalid_prompt" if error.status == 400 else "server_error"
