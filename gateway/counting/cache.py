"""Answers of remote tokenizers, kept for a short while."""

import hashlib
import time
from collections import OrderedDict
from collections.abc import Callable

import msgspec

_ENTRY_OVERHEAD = 256
"""Bytes of key and bookkeeping, so that many tiny answers are bounded too."""
_LARGEST_SHARE = 8


class AnswerCache:
    """The least recently used answer leaves first. Values are bytes, so no caller can change one."""

    def __init__(
        self, max_bytes: int = 32 * 2**20, max_age: float = 60.0, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.size = 0
        self._max_bytes = max_bytes
        self._max_age = max_age
        self._clock = clock
        self._entries: OrderedDict[bytes, tuple[float, bytes]] = OrderedDict()

    def get(self, key: bytes) -> bytes | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        expires, value = entry
        if self._clock() >= expires:
            self._remove(key)
            return None
        self._entries.move_to_end(key)
        return value

    def put(self, key: bytes, value: bytes) -> None:
        if key in self._entries:
            self._remove(key)
        size = len(value) + _ENTRY_OVERHEAD
        if size > self._max_bytes // _LARGEST_SHARE:
            return  # One answer is not worth all that it would push out.
        self._entries[key] = (self._clock() + self._max_age, value)
        self.size += size
        while self.size > self._max_bytes:
            self._remove(next(iter(self._entries)))

    def _remove(self, key: bytes) -> None:
        self.size -= len(self._entries.pop(key)[1]) + _ENTRY_OVERHEAD


def key_of(*parts: object) -> bytes:
    """A digest of JSON values. The order of an object's keys counts, as it does in a prompt."""
    return hashlib.sha256(msgspec.json.encode(parts)).digest()
