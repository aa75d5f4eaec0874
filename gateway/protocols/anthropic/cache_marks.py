"""Adds cache marks to a relayed Messages request, in the places that a translated one gets them."""

from typing import Any

from gateway.protocols.cache_marks import MARK, marked_turns
from gateway.protocols.repairs import changing
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject


def with_cache_marks(body: JsonObject) -> JsonObject:
    if b'"cache_control"' in bytes(body):
        return body
    return changing("messages", _marked_turns)(changing("system", _marked)(body))


def _marked_turns(turns: list[Json]) -> list[Json]:
    places = set(marked_turns([turn["role"] for turn in turns]))
    return [
        turn | {"content": _marked(turn["content"])} if at in places else turn
        for at, turn in enumerate(turns)
    ]


def _marked(content: Any) -> Any:
    if not content:
        return content
    *earlier, last = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*earlier, last | {"cache_control": MARK}]
