"""Reuses the tokens of a conversation's earlier turns.

A tokenizer splits a text at its special tokens before it does anything else. So a rendered chat can be cut
before one, and its segments encoded separately, with exactly the ids of the whole. Where the cuts fall
depends only on the text before them, so a next turn has the last one's segments, and then some more.

The cache holds ids under a hash of their text. Python's hash has 64 bits and a key that clients cannot know.
"""

import re
import threading
from collections.abc import Callable, Iterator

from cachetools import LRUCache

from gateway.core.tokens import Encoded, Segment

MIN_CHARACTERS = 2**14
MAX_CACHED_TOKENS = 2**23


def split(text: str, boundary: re.Pattern[str]) -> Iterator[str]:
    start = 0
    while found := boundary.search(text, start + MIN_CHARACTERS):
        yield text[start : found.start()]
        start = found.start()
    yield text[start:]


class SegmentCache:
    """Any thread may use it."""

    def __init__(self, max_tokens: int = MAX_CACHED_TOKENS) -> None:
        # An entry counts as at least this many tokens, so that the number of entries is bounded too.
        self._encoded = LRUCache[int, Encoded](max_tokens, lambda encoded: max(len(encoded), 1024))
        self._lock = threading.Lock()

    def encode(self, text: str, encode: Callable[[str], Encoded], salt: str) -> Segment:
        """Texts share an entry only under one salt, so that timing shows no client what another has sent."""
        key = hash((text, salt, id(self)))
        if (encoded := self.get(key)) is None:
            encoded = encode(text)
            self.put(key, encoded)
        return Segment(encoded, key)

    def get(self, key: int) -> Encoded | None:
        with self._lock:
            return self._encoded.get(key)

    def put(self, key: int, encoded: Encoded) -> None:
        if len(encoded) <= self._encoded.maxsize:
            with self._lock:
                self._encoded[key] = encoded
