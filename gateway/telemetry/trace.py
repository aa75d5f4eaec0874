"""What tracing keeps of a request while it runs."""

import zlib
from typing import Any

from msgspec import Struct

MAX_BODY = 8 * 2**20
"""How many bytes of a request, and of an answer, are kept for a span."""

_COMPRESSED_SIZES = range(2**15, 2**20)
"""A smaller block saves too little, and a larger one would stall the event loop."""


class OutputBuffer:
    """The first MAX_BODY bytes sent to a client. Stream events are repetitive, so they are compressed."""

    def __init__(self) -> None:
        self.bytes_sent = 0
        self._compressed: list[bytes] = []
        self._tail = bytearray()

    def __bytes__(self) -> bytes:
        return b"".join([*map(zlib.decompress, self._compressed), self._tail])

    @property
    def memory_size(self) -> int:
        return sum(map(len, self._compressed)) + len(self._tail)

    def add(self, data: bytes) -> None:
        if data and self.bytes_sent < MAX_BODY:
            # Compressing before appending means that an answer sent in one piece is never compressed.
            if len(self._tail) in _COMPRESSED_SIZES:
                self._compressed.append(zlib.compress(self._tail, 1))
                self._tail.clear()
            self._tail += data[: MAX_BODY - self.bytes_sent]
        self.bytes_sent += len(data)


class Trace(Struct):
    headers: dict[str, str]
    """The trace context to send to the backend."""
    span: Any = None
    """The SDK's span. It and `output` are None when the request is not traced."""
    output: OutputBuffer | None = None
