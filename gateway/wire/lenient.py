"""Looking into JSON that only Python would write, so that it can still be relayed."""

import json
from typing import TypeVar

import msgspec

T = TypeVar("T")


def decode_leniently(data: bytes, into: type[T]) -> T:
    """Takes `-Infinity` as a log probability, half a surrogate pair, or a character cut by a token's end."""
    return msgspec.convert(json.loads(data.decode(errors="replace")), into)
