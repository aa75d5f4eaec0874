"""Splits a stream of bytes into events, however the reads are divided."""

from collections.abc import Iterable
from typing import Protocol

from msgspec import Struct

from gateway.core.errors import bad_backend_response

MAX_FRAME = 32 * 2**20


class Frame(Struct):
    data: bytes
    """Empty for a comment or a keep-alive."""
    event: str = ""
    raw: bytes = b""
    """The whole event as SSE, for relaying."""


class Framer(Protocol):
    def feed(self, data: bytes) -> Iterable[Frame]:
        """The frames that `data` completes. Frames ahead of an invalid one are delivered first."""

    def close(self) -> list[Frame]:
        """The last frame, if the stream ended without its terminator."""


class Splitter:
    """Splits on a separator of repeated newlines, in time linear in the input."""

    def __init__(self, separator: bytes) -> None:
        self._separator = separator
        self.pending = bytearray()

    def feed(self, data: bytes) -> list[bytes]:
        if pending := self.pending:
            searched = len(pending) - 1
            pending += data
            if pending.find(self._separator, searched) < 0:
                if len(pending) > MAX_FRAME:
                    raise bad_backend_response(f"one event is larger than {MAX_FRAME // 2**20} MiB")
                return []
            data = self.rest()
        pieces = data.split(self._separator)
        pending += pieces.pop()
        return pieces

    def rest(self) -> bytes:
        rest = bytes(self.pending)
        self.pending.clear()
        return rest


class LineFramer:
    """Newline-delimited JSON."""

    def __init__(self) -> None:
        self._lines = Splitter(b"\n")

    def feed(self, data: bytes) -> list[Frame]:
        return [Frame(line.strip()) for line in self._lines.feed(data)]

    def close(self) -> list[Frame]:
        return [Frame(self._lines.rest().strip())]
