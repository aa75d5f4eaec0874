"""Reading JSON of any shape. Refused requests have spans too, so nothing here has been validated."""

from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = dict[str, Any]

MAX_VALUES = 200_000
"""Decoding more values than this would hold the GIL long enough to stall the event loop."""


def decode(data: bytes) -> Any:
    """The JSON value, or None if the data is invalid or has too many values."""
    if len(data) > MAX_VALUES and sum(map(data.count, b",[{")) > MAX_VALUES:
        return None
    try:
        return msgspec.json.decode(data)
    except (ValueError, msgspec.MsgspecError, RecursionError):
        return None


def as_object(value: Any) -> Json:
    return value if type(value) is dict else {}


def as_list(value: Any) -> list[Any]:
    return value if type(value) is list else []


def as_objects(value: Any) -> list[Json]:
    return [item for item in as_list(value) if type(item) is dict]


def as_text(value: Any) -> str:
    return value if type(value) is str else ""


def index_of(value: Json, name: str = "index", default: int = 0) -> int:
    index = value.get(name)
    return index if type(index) is int else default


def to_json(value: Any) -> str:
    return msgspec.json.encode(value).decode()
