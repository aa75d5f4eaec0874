"""Decoding megabytes of JSON in short steps. One call would keep the interpreter from every other thread."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw

from gateway.wire.json_limits import SLICE

_MAX_LEVELS = 5
"""Deep enough for the text of a message's part. Each level reads the bytes once more."""

_decode = msgspec.json.Decoder().decode
_decode_items = msgspec.json.Decoder(list[Raw]).decode
_decode_fields = msgspec.json.Decoder(dict[str, Raw]).decode
_OBJECTS = re.compile(rb"\[\s*{")
_SPACE = re.compile(rb" ")


def decode_in_steps(value: Raw, levels: int = _MAX_LEVELS) -> Any:
    if len(value) < SLICE or not levels:
        return _decode(value)
    view = memoryview(value)
    if view[0] == ord('"'):
        return "".join([_decode(b'"' + piece + b'"') for piece in _pieces(view[1:-1])])
    if view[0] == ord("{"):
        return {name: decode_in_steps(field, levels - 1) for name, field in _decode_fields(value).items()}
    if _OBJECTS.match(view):
        return [decode_in_steps(item, levels - 1) for item in _decode_items(value)]
    return _decode(value)


def _pieces(text: memoryview) -> Iterator[memoryview]:
    """Cut at spaces, which are never part of an escape or of another character."""
    start = 0
    while space := _SPACE.search(text, start + SLICE):
        yield text[start : space.start()]
        start = space.start()
    yield text[start:]
