"""Reading JSON of any shape. Refused requests have spans too, so nothing here has been validated."""

from typing import Any, TypeAlias

import msgspec

Json: TypeAlias = dict[str, Any]

_encode = msgspec.json.Encoder().encode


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
    return _encode(value).decode()
