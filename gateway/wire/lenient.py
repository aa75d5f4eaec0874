"""Looking into JSON that only Python would write, so that it can still be relayed."""

import json
from typing import TypeVar

import msgspec

T = TypeVar("T")


def decode_leniently(data: bytes, into: type[T]) -> T:
    """Takes `-Infinity` as a log probability, half a surrogate pair, or a character cut by a token's end."""
    value = json.loads(data.decode(errors="replace"))
    # Half a pair becomes "?", since no error, label or log line that quotes it could be encoded.
    encodable = json.dumps(value, ensure_ascii=False).encode(errors="replace")
    return msgspec.convert(json.loads(encodable), into)
