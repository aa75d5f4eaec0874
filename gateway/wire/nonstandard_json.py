"""Decodes the invalid JSON that Python engines sometimes write, and that msgspec refuses."""

import json
from typing import TypeVar

import msgspec

T = TypeVar("T")


def decode_nonstandard(data: bytes, into: type[T]) -> T:
    """Accepts `-Infinity` as a log probability, a lone surrogate, and an incomplete UTF-8 character."""
    value = json.loads(data.decode(errors="replace"))
    # A lone surrogate becomes "?". Otherwise an error, label or log line with it could not be encoded.
    encodable = json.dumps(value, ensure_ascii=False).encode(errors="replace")
    return msgspec.convert(json.loads(encodable), into)
