"""Helpers to assemble a stream's events into the answer that a plain request would have had."""

from collections.abc import Iterator

from gateway.endpoints.span_content.json_access import Json, as_object, as_text, decode
from gateway.wire.sse import SseFramer

_APPENDED_FIELDS = frozenset(
    {"content", "text", "refusal", "reasoning", "reasoning_content", "arguments", "transcript", "data"}
    | {"thinking", "signature", "partial_json"}
)
_READ_SIZE = 2**16


def read_events(stream: bytes) -> Iterator[Json]:
    framer = SseFramer()
    for start in range(0, len(stream), _READ_SIZE):
        for frame in framer.feed(stream[start : start + _READ_SIZE]):
            if type(event := decode(frame.data)) is dict:
                yield event


def merge(whole: Json, delta: Json) -> None:
    """Text and lists are appended, objects are merged, and other values replace the earlier ones."""
    for name, value in delta.items():
        earlier = whole.get(name)
        if value is None or value == "":
            continue
        if type(value) is str and name in _APPENDED_FIELDS:
            whole[name] = as_text(earlier) + value
        elif type(value) is dict:
            whole[name] = as_object(earlier)
            merge(whole[name], value)
        elif type(value) is list and type(earlier) is list:
            earlier += value
        else:
            whole[name] = value


def in_order(by_index: dict[int, Json]) -> list[Json]:
    return [by_index[index] for index in sorted(by_index)]
