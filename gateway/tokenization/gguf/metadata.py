"""Reads the keys and values at the start of a GGUF file.

The `gguf` package is not used, because it takes seconds and hundreds of megabytes for a small vocabulary, and
never returns from a damaged length.
"""

import struct
from pathlib import Path
from typing import Any, BinaryIO

from gateway.core.errors import SetupError

MAGIC = b"GGUF"
MAX_BYTES = 2**27
MAX_ENTRIES = 2**14
MAX_VALUES = 2**21
"""In all arrays together. A vocabulary of 262,144 tokens has about 1.3 million."""

_STRING, _ARRAY = 8, 9
_NUMBER_FORMATS = {**dict(enumerate("BbHhIif?")), 10: "Q", 11: "q", 12: "d"}


def read_metadata(path: Path) -> dict[str, Any]:
    with path.open("rb") as file:
        reader = _Reader(file, min(path.stat().st_size, MAX_BYTES))
        magic, version, _, entries = reader.unpack("4sIQQ")
        if magic == MAGIC and version not in (2, 3):
            raise SetupError(f"its GGUF version is {version}. Versions 2 and 3 can be read")
        if magic != MAGIC or entries > MAX_ENTRIES:
            raise _damaged()
        return {reader.string(): reader.value() for _ in range(entries)}


class _Reader:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file = file
        self._left = size
        self._values_left = MAX_VALUES

    def unpack(self, format: str) -> tuple[Any, ...]:
        return struct.unpack(f"<{format}", self._read(struct.calcsize(f"<{format}")))

    def string(self) -> str:
        return self._read(int.from_bytes(self._read(8), "little")).decode(errors="replace")

    def value(self) -> Any:
        (kind,) = self.unpack("I")
        return self._values(*self.unpack("IQ")) if kind == _ARRAY else self._values(kind, 1)[0]

    def _values(self, kind: int, count: int) -> list[Any]:
        self._values_left -= count
        if self._values_left < 0 or (kind != _STRING and kind not in _NUMBER_FORMATS):
            raise _damaged()
        if kind == _STRING:
            return [self.string() for _ in range(count)]
        return list(self.unpack(f"{count}{_NUMBER_FORMATS[kind]}"))

    def _read(self, size: int) -> bytes:
        self._left -= size
        if self._left < 0:
            raise _damaged()
        return self._file.read(size)


def _damaged() -> SetupError:
    return SetupError("the GGUF file is truncated or damaged. Download it again")
