"""Helpers for the JSON values, ids and settings that all translations handle."""

from hashlib import sha256
from secrets import token_hex
from typing import Any, TypeAlias

import msgspec

from gateway.core.chat import JsonOutput, ToolCall
from gateway.core.errors import unsupported

Json: TypeAlias = dict[str, Any]

_decode_object = msgspec.json.Decoder(Json).decode


def without_none(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def without_key(fields: Json, name: str) -> Json:
    return {key: value for key, value in fields.items() if key != name}


def new_id(prefix: str = "") -> str:
    return prefix + token_hex(12)


def object_text(value: Any) -> str:
    """A tool call's arguments or a schema, as JSON text."""
    return msgspec.json.encode(value or {}).decode()


def parse_object(text: str | bytes) -> Json | None:
    """Returns None unless the text is one complete JSON object."""
    try:
        return _decode_object(text)
    except (ValueError, RecursionError):
        return None


def is_cut_off(arguments: str) -> bool:
    """Whether a call's arguments are the start of a JSON object, and lack its end."""
    try:
        _decode_object(arguments + "0" if arguments.endswith(tuple("-+.")) else arguments)  # Half a number.
    except (ValueError, RecursionError) as error:
        return "truncated" in str(error) and bool(arguments.strip())
    return False


def arguments_of(call: ToolCall) -> Json:
    """The arguments as an object. Those of a truncated call are wrapped in `INVALID_JSON`."""
    arguments = parse_object(call.arguments.strip() or "{}")
    # An empty object might be valid input and run the tool. This one fails the tool's schema.
    return {"INVALID_JSON": call.arguments} if arguments is None else arguments


def hashed(text: str) -> str:
    """64 hexadecimal digits, used in place of an id or name that a backend would reject."""
    return sha256(text.encode()).hexdigest()


def short_id(id: str, length: int) -> str:
    """An id that a backend with this limit accepts. It is the same on every turn."""
    return id if len(id) <= length else "call_" + hashed(id)[:32]


def common_effort(effort: str) -> str:
    """Map an effort to low, medium or high, which every model that takes an effort accepts."""
    return {"minimal": "low", "xhigh": "high", "max": "high"}.get(effort, effort)


def positive_maximum(max_tokens: int | None) -> int | None:
    """Reject 0, which a backend may read as unlimited and so exceed a key's token limit."""
    if max_tokens is not None and max_tokens < 1:
        raise unsupported("This backend needs a token maximum of at least 1.", "max_tokens")
    return max_tokens


def required_schema(output: JsonOutput, backend: str) -> Json:
    if output.schema is None:
        message = f"{backend} has no JSON mode without a schema. Use the type json_schema."
        raise unsupported(message, "response_format")
    return output.schema
