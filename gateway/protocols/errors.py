"""Converts a backend's error, in any of its shapes, to a `GatewayError`."""

import html
import re
from http import HTTPStatus
from typing import Any

import msgspec

from gateway.core.errors import GatewayError, bad_backend_response
from gateway.core.wordings import any_of
from gateway.protocols.values import Json

MAX_MESSAGE = 4000

MALFORMED = (msgspec.MsgspecError, LookupError, TypeError, ValueError, AttributeError, RecursionError)
"""The exceptions that JSON of the wrong shape can cause. Answer readers leave them to the caller."""

_OVERFLOW_NAME = any_of(r"context.(length|window|size).exceeded|exceed.context|prompt.too.long")
_WINDOW = r"(context[ _](size|length|window|limit)|model('s)? (token limit|max(imum)?.length)|max.seq.len)"
_PROMPT = r"\b(prompt|inputs?|messages|conversation|context)\b"
_OVERFLOW_MESSAGE = any_of(
    r"max(imum)? (context|model|prompt|input) (length|size|window)",
    rf"{_WINDOW} (is |was |has been )?exceed",
    rf"(exceed|(longer|larger|greater) than|too (large|long) for|overflow)[^.]{{0,50}}{_WINDOW}",
    rf"{_PROMPT}( (is|are|was|length|size))* (too long|exceeds? (the )?(max|limit))",
    rf"(\bmessage|{_PROMPT}) token(s| count| length)[^.]{{0,40}}(exceed|only supports|too (large|long))",
    r"too many (input |prompt )?tokens(?!, please wait)",
    r"exceeds the maximum (number of tokens|allowed (input )?length)",
    r"reduce the length of the (messages|prompt)|range of input length",
    r"`inputs` tokens \+ `max_new_tokens` must be",
)
_OTHER_LIMIT = any_of(r"per (min|day)|rate limit|\d ?[KMG]i?B\b|for output")
_BLAMES_REQUEST = any_of(
    r"^(invalid|missing)_(?!upstream)|_policy|policy_violation|content_filter|moderation|inspection",
    r"image(?!.*server)|unsupported|_mismatch$|bad_?request",
)
"""The codes and types that stand for a 400, in an error that has no status."""
STATUS_OF_ERROR_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
}
_STATUS_OF_NAME = STATUS_OF_ERROR_TYPE | {
    "invalid_api_key": 401,
    "model_not_found": 404,
    "rate_limit_exceeded": 429,
    "insufficient_quota": 429,
}
_MARKUP = re.compile(r"<(script|style|head)\b.*?</\1>|<[^<>]*>", re.DOTALL | re.IGNORECASE)


def malformed_answer(error: Exception) -> GatewayError:
    # Other exceptions' messages might quote the answer.
    detail = f" ({error})" if isinstance(error, msgspec.MsgspecError) else ""
    return bad_backend_response(f"it is not the JSON that the API describes{detail}")


def second_message_start() -> GatewayError:
    """A proxy that retries can send one. The client would join the two answers."""
    return bad_backend_response("a second message began before the first had ended")


def read_error(status: int, body: bytes) -> GatewayError:
    """Read the body of a failed response. It may be JSON, HTML or text, whatever `Content-Type` says."""
    try:
        return error_from_json(msgspec.json.decode(body), status)
    except MALFORMED:
        text = body[: 4 * MAX_MESSAGE].decode(errors="replace").strip()
        if text.startswith("<"):
            text = " ".join(html.unescape(_MARKUP.sub(" ", text)).split())
        return error_from_json(text, status)


def error_from_json(value: Any, status: int | None = None) -> GatewayError:
    """Read any backend's JSON error. Without `status`, as in a stream, it is derived from the fields."""
    fields = _innermost(value)
    code, kind, param = fields.get("code"), fields.get("type") or fields.get("status"), fields.get("param")
    if status is None:
        status = _stated_status(code, fields.get("status_code")) or _status_of(code, kind)
    message = _message_of(fields) or f"The backend answered {_describe(status)} with no message."
    code, kind = _name(code), _name(kind)
    if _OVERFLOW_NAME.search(f"{code} {kind}") or _is_overflow(status, message):
        status, code = 400, "context_length_exceeded"
    return GatewayError(status, message, code=code, type=kind, param=_name(param), fault="status")


def _innermost(value: Any) -> Json:
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if not isinstance(value, dict):
        return {"message": value}
    inner = value.get("error")
    return inner if isinstance(inner, dict) else value


def _message_of(fields: Json) -> str:
    names = ("message", "Message", "error", "detail")
    message = next((fields[name] for name in names if fields.get(name)), None)
    if message is None:
        message = {name: value for name, value in fields.items() if name not in names} or ""
    return message if isinstance(message, str) else msgspec.json.encode(message).decode()


def _name(value: Any) -> str | None:
    return value if isinstance(value, str) and value and value != "error" else None


def _stated_status(*values: Any) -> int | None:
    return next((int(text) for text in map(str, values) if re.fullmatch(r"[45]\d\d", text)), None)


def _status_of(*names: Any) -> int:
    for name in map(str, names):
        if name in _STATUS_OF_NAME or _BLAMES_REQUEST.search(name):
            return _STATUS_OF_NAME.get(name, 400)
    return 500


def _is_overflow(status: int, message: str) -> bool:
    text = message[:MAX_MESSAGE]
    says_overflow = status in (400, 413, 422, 500) and bool(_OVERFLOW_MESSAGE.search(text))
    return says_overflow and not _OTHER_LIMIT.search(text)


def _describe(status: int) -> str:
    try:
        return f"{status} {HTTPStatus(status).phrase}"
    except ValueError:
        return str(status)
