"""Where the numbers behind the metrics live: in memory, or in files that every worker can read.

A series is a short run of doubles that its one writer adds to in place. With several workers the
runs lie in memory-mapped files, so a scrape sees every request at once and a kill loses none.
"""

from __future__ import annotations

import fcntl
import itertools
import json
import logging
import mmap
import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

Key: TypeAlias = tuple[str, ...]
"""A metric's name, then its label values."""
Cells: TypeAlias = "memoryview[float]"
Row: TypeAlias = tuple[Key, Sequence[float]]

# A file is the number of bytes in use, then entries: two lengths, the key as JSON, and the doubles.
_USED = struct.Struct("Q")
_LENGTHS = struct.Struct("II")
_FIRST_SIZE = 64 * 1024

logger = logging.getLogger(__name__)


class Table:
    """The series of one process."""

    def __init__(self) -> None:
        self.series: dict[Key, Cells] = {}

    def cells(self, key: Key, count: int = 1) -> Cells:
        """The cells of a series, which start at zero."""
        cells = self.series.get(key)
        if cells is None:
            cells = self.series[key] = self._allocate(key, count)
        return cells

    def rows(self) -> Iterable[Row]:
        """Every series of every worker. A key comes once for each worker that has it."""
        return [(key, cells.tolist()) for key, cells in self.series.items()]

    def close(self) -> None:
        """Nothing outlives a table in memory."""

    def _allocate(self, key: Key, count: int) -> Cells:
        return memoryview(bytearray(8 * count)).cast("d")


class SharedTable(Table):
    """One worker's file, beside those of the others with the same suffix."""

    def __init__(self, path: Path, descriptor: int) -> None:
        super().__init__()
        self._path = path
        self._file = os.fdopen(descriptor, "r+b", buffering=0)
        self._map_at_least(_FIRST_SIZE)
        self._used: int = _USED.unpack_from(self._memory)[0] or _USED.size
        self.series.update(_entries(self._memory))

    def rows(self) -> Iterable[Row]:
        for path in sorted(self._path.parent.glob(f"*{self._path.suffix}")):
            try:
                data = _read(path)
            except FileNotFoundError:
                continue
            yield from _entries(memoryview(data))

    def close(self) -> None:
        if not self._file.closed:
            fcntl.flock(self._file, fcntl.LOCK_UN)  # The mappings would keep it locked.
            self._file.close()

    def _allocate(self, key: Key, count: int) -> Cells:
        name = json.dumps(key).encode()
        name += b" " * (-len(name) % 8)
        head = _LENGTHS.pack(len(name), count) + name
        end = self._used + len(head) + 8 * count
        if end > len(self._memory):
            try:
                self._map_at_least(2 * end)
            except (OSError, ValueError) as error:
                logger.warning("The metric %s is lost: %s cannot grow (%s).", key[0], self._path, error)
                return super()._allocate(key, count)
        self._memory[self._used : end] = head + bytes(8 * count)
        # Readers learn of the entry only now that it is whole, and in one store.
        self._memory[: _USED.size].cast("Q")[0] = self._used = end
        return self._memory[end - 8 * count : end].cast("d")

    def _map_at_least(self, size: int) -> None:
        # Real zeros rather than a hole: on a full disk, touching a hole would kill the process.
        missing = size - self._file.seek(0, os.SEEK_END)
        while missing > 0:
            missing -= self._file.write(bytes(missing))
        # Cells in an earlier mapping stay valid, since both show the same pages.
        self._memory = memoryview(mmap.mmap(self._file.fileno(), 0))


class GaugeTable(SharedTable):
    def close(self) -> None:
        super().close()
        self._path.unlink(missing_ok=True)


def open_counters(shared_dir: Path | None) -> Table:
    """Carry on in a file whose worker has died, if any: counts stay, and files do not pile up."""
    if shared_dir is None:
        return Table()
    numbers = itertools.count()
    while True:
        path = shared_dir / f"{next(numbers)}.counters"
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
        else:
            return SharedTable(path, descriptor)


def open_gauges(shared_dir: Path | None) -> Table:
    if shared_dir is None:
        return Table()
    path = shared_dir / f"{os.getpid()}-{os.urandom(4).hex()}.gauges"
    return GaugeTable(path, os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600))


def worker_died(shared_dir: Path, pid: int) -> None:
    """Drop the gauges of a worker that could not do so itself."""
    for path in shared_dir.glob(f"{pid}-*.gauges"):
        path.unlink(missing_ok=True)


def _read(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        head = file.read(_USED.size)
        used = _USED.unpack(head)[0] if len(head) == _USED.size else 0
        return head + file.read(used - _USED.size) if used else bytes(_USED.size)


def _entries(memory: memoryview) -> Iterator[tuple[Key, Cells]]:
    position, (used,) = _USED.size, _USED.unpack_from(memory)
    while position < used:
        name_length, count = _LENGTHS.unpack_from(memory, position)
        name_start = position + _LENGTHS.size
        start = name_start + name_length
        position = start + 8 * count
        yield tuple(json.loads(bytes(memory[name_start:start]))), memory[start:position].cast("d")
