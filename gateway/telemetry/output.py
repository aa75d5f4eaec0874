"""What a client was sent, kept for its span."""

import zlib
from collections.abc import Iterator

MAX_KEPT = 8 * 2**20
"""How much of a request, and of an answer, is kept for a span."""

_PACKED_SIZES = range(2**15, 2**20)
"""Less is not worth a call, and more would hold up the event loop."""


class KeptOutput:
    """A stream's events repeat their envelope, so deflated they take about a twentieth of the room."""

    __slots__ = ("_loose", "_loose_size", "_packed", "_sent")

    def __init__(self) -> None:
        self._packed: list[bytes] = []
        self._loose: list[bytes] = []
        self._loose_size = self._sent = 0

    def __iter__(self) -> Iterator[bytes]:
        yield from map(zlib.decompress, self._packed)
        yield from self._loose

    @property
    def is_cut(self) -> bool:
        return self._sent > MAX_KEPT

    @property
    def size(self) -> int:
        """The bytes that it takes in memory."""
        return sum(map(len, self._packed)) + self._loose_size

    def add(self, data: bytes) -> None:
        """Only the start is kept, so an endless stream does not make it grow."""
        if data and self._sent < MAX_KEPT:
            # Before the addition, so that an answer in one piece is never deflated.
            if self._loose_size in _PACKED_SIZES:
                self._packed.append(zlib.compress(b"".join(self._loose), 1))
                self._loose, self._loose_size = [], 0
            self._loose.append(data[: MAX_KEPT - self._sent])
            self._loose_size += len(self._loose[-1])
        self._sent += len(data)
