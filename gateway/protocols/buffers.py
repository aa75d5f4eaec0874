"""Bounds the memory that a translated stream holds, such as text that the client's API repeats whole."""

from gateway.core.errors import bad_backend_response

MAX_BUFFERED = 16 * 2**20
ITEM_OVERHEAD = 1024
"""Roughly the memory that the state of one output item takes, beyond its text."""


class BufferLimit:
    """Counts the bytes that one stream has buffered. No model's answer comes near the limit."""

    __slots__ = ("_left",)

    def __init__(self) -> None:
        self._left = MAX_BUFFERED

    def reserve(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise bad_backend_response(f"it is larger than {MAX_BUFFERED // 2**20} MiB")


class TextBuffer:
    """A list of strings would take some 60 bytes more for each token."""

    __slots__ = ("_data", "_limit")

    def __init__(self, limit: BufferLimit) -> None:
        self._limit = limit
        self._data = bytearray()

    def add(self, text: str) -> None:
        data = text.encode()
        self._limit.reserve(len(data))
        self._data += data

    def text(self) -> str:
        return self._data.decode()
