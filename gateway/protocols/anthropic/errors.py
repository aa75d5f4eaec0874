"""Writes errors in Anthropic's format."""

from gateway.core.errors import GatewayError
from gateway.protocols.errors import STATUS_OF_ERROR_TYPE
from gateway.protocols.values import Json
from gateway.wire.sse import sse

_TOO_LONG = "prompt is too long"
"""Claude Code compacts its history when a message starts with this."""

_TYPE_OF_STATUS = {status: name for name, status in STATUS_OF_ERROR_TYPE.items()}
_TYPE_OF_STATUS |= {409: "conflict_error", 500: "api_error"}
_TYPES = frozenset(_TYPE_OF_STATUS.values())


def error_body(error: GatewayError) -> Json:
    if error.is_overflow:
        kind, message = "invalid_request_error", _overflow_message(error)
    else:
        kind, message = _type_of(error), error.message
    return {"type": "error", "error": {"type": kind, "message": message}}


def error_event(error: GatewayError) -> bytes:
    return sse(error_body(error), "error")


def _type_of(error: GatewayError) -> str:
    if error.type in _TYPES:
        return error.type
    return _TYPE_OF_STATUS.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")


def _overflow_message(error: GatewayError) -> str:
    if error.counted_overflow is not None:
        prompt_tokens, window = error.counted_overflow
        return f"{_TOO_LONG}: {prompt_tokens} tokens > {window} maximum"
    return error.message if error.message.startswith(_TOO_LONG) else f"{_TOO_LONG}: {error.message}"
