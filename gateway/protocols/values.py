"""Small things that every translation needs."""

from hashlib import sha256
from secrets import token_hex
from typing import Any, TypeAlias

import msgspec

from gateway.core.chat import ToolCall
from gateway.core.errors import unsupported

Json: TypeAlias = dict[str, Any]

_decode_object = msgspec.json.Decoder(Json).decode


def without_none(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def new_id(prefix: str = "") -> str:
    return prefix + token_hex(12)


def object_text(value: Any) -> str:
    """A tool call's arguments or a schema, as JSON text."""
    return msgspec.json.encode(value or {}).decode()


def parse_object(text: str | bytes) -> Json | None:
    """None unless the text is one whole JSON object."""
    try:
        return _decode_object(text)
    except (ValueError, RecursionError):
        return None


def arguments_of(call: ToolCall) -> Json:
    """For an API that takes them as an object, which those of a call that was cut short are not."""
    arguments = parse_object(call.arguments.strip() or "{}")
    # An empty object could run the tool, while this one fails its schema.
    return {"INVALID_JSON": call.arguments} if arguments is None else arguments


def hashed(text: str) -> str:
    """64 hexadecimal digits, to stand for an id or a name that a backend would refuse."""
    return sha256(text.encode()).hexdigest()


def common_effort(effort: str) -> str:
    """Only low, medium and high are known to every model that takes an effort."""
    return {"minimal": "low", "xhigh": "high", "max": "high"}.get(effort, effort)


def positive_maximum(max_tokens: int | None) -> int | None:
    """A backend may read 0 as no maximum at all, which would slip past a key's token limit."""
    if max_tokens is not None and max_tokens < 1:
        raise unsupported("This backend needs a token maximum of at least 1.", "max_tokens")
    return max_tokens
