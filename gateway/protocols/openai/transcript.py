"""Streamed text that a client's API wants repeated whole."""

from gateway.core.errors import bad_backend_response

MAX_KEPT = 16 * 2**20


class Allowance:
    """How much more of one stream may be kept, in bytes. No model's answer comes near the limit."""

    __slots__ = ("_left",)

    def __init__(self) -> None:
        self._left = MAX_KEPT

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            raise bad_backend_response(f"it is larger than {MAX_KEPT // 2**20} MiB")


class Transcript:
    """One buffer, where a list would spend some 60 bytes on each token."""

    __slots__ = ("_allowance", "_data")

    def __init__(self, allowance: Allowance) -> None:
        self._allowance = allowance
        self._data = bytearray()

    def add(self, text: str) -> None:
        data = text.encode()
        self._allowance.spend(len(data))
        self._data += data

    def text(self) -> str:
        return self._data.decode()
