"""Where the numbers behind the metrics live: in memory, or in files that every worker can read.

A series is a short array of doubles, which one worker updates in place. With several workers, each keeps
its arrays in its own memory-mapped files, and a scrape reads all the files. So a scrape is always
current, and a killed worker loses no counts.
"""

from __future__ import annotations

import contextlib
import fcntl
import itertools
import json
import logging
import mmap
import os
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeAlias

from gateway.telemetry.families import SIZES

SeriesKey: TypeAlias = tuple[str, ...]
"""A metric's name, then its label values."""
Series: TypeAlias = dict[SeriesKey, Sequence[float]]

# A file is the number of bytes in use, then entries: two lengths, the key as JSON, and the doubles.
_USED = struct.Struct("Q")
_LENGTHS = struct.Struct("II")
_FIRST_SIZE = 64 * 1024

logger = logging.getLogger(__name__)


class SeriesStore(dict[SeriesKey, "memoryview[float]"]):
    """The series of one process, in memory. Each is made when it is first used, and starts at zero."""

    def __missing__(self, key: SeriesKey) -> memoryview[float]:
        values = self[key] = self._allocate(key, SIZES.get(key[0], 1))
        return values

    def read_all(self) -> Iterator[tuple[SeriesKey, Sequence[float]]]:
        """Every series, once for each worker that has it. Any thread may call this."""
        return ((key, values.tolist()) for key, values in self.copy().items())

    def close(self) -> None:
        """A store in memory has nothing to release."""

    def _allocate(self, key: SeriesKey, size: int) -> memoryview[float]:
        return memoryview(bytearray(8 * size)).cast("d")


class FileStore(SeriesStore):
    """One worker's file. The other workers' files are in the same folder and have the same suffix."""

    def __init__(self, path: Path) -> None:
        """Raises BlockingIOError if a running worker has the file."""
        super().__init__()
        self._path = path
        path.touch(0o600)
        self._file = path.open("r+b", buffering=0)
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            self._file.close()
            raise
        self._map_at_least(_FIRST_SIZE)
        self._used: int = _USED.unpack_from(self._memory)[0] or _USED.size
        self.update(_entries(self._memory))

    def read_all(self) -> Iterator[tuple[SeriesKey, Sequence[float]]]:
        for path in sorted(self._path.parent.glob(f"*{self._path.suffix}")):
            with contextlib.suppress(FileNotFoundError):  # Its worker has just exited.
                yield from _entries(memoryview(_read(path)))

    def close(self) -> None:
        if not self._file.closed:
            if self._path.suffix == ".gauges":  # Unlike counters, gauges end with their worker.
                self._path.unlink(missing_ok=True)
            fcntl.flock(self._file, fcntl.LOCK_UN)  # The mappings would keep it locked.
            self._file.close()

    def _allocate(self, key: SeriesKey, size: int) -> memoryview[float]:
        name = json.dumps(key).encode()
        name += b" " * (-len(name) % 8)
        entry = _LENGTHS.pack(len(name), size) + name + bytes(8 * size)
        end = self._used + len(entry)
        if end > len(self._memory):
            try:
                self._map_at_least(2 * end)
            except (OSError, ValueError) as error:
                logger.warning("The metric %s is lost: %s cannot grow (%s).", key[0], self._path, error)
                return super()._allocate(key, size)
        self._memory[self._used : end] = entry
        # The length is updated last, in one write, so that no reader sees half an entry.
        self._memory[: _USED.size].cast("Q")[0] = self._used = end
        return self._memory[end - 8 * size : end].cast("d")

    def _map_at_least(self, size: int) -> None:
        # Write real zeros: on a full disk, touching a sparse page would kill the process.
        missing = size - self._file.seek(0, os.SEEK_END)
        while missing > 0:
            missing -= self._file.write(bytes(missing))
        # Views of an earlier mapping stay valid, since both show the same pages.
        self._memory = memoryview(mmap.mmap(self._file.fileno(), 0))


def open_stores(shared_dir: Path | None) -> tuple[str, SeriesStore, SeriesStore]:
    """This worker's number, counters and gauges. It takes over the number and counters of a dead worker."""
    if shared_dir is None:
        return "", SeriesStore(), SeriesStore()
    numbers = itertools.count()
    while True:
        worker = str(next(numbers))
        with contextlib.suppress(BlockingIOError):
            counters = FileStore(shared_dir / f"{worker}.counters")
            return worker, counters, FileStore(shared_dir / f"{os.getpid()}-{worker}.gauges")


def worker_died(shared_dir: Path, pid: int) -> None:
    """Delete the gauges of a worker that could not do so itself."""
    for path in shared_dir.glob(f"{pid}-*.gauges"):
        path.unlink(missing_ok=True)


def _read(path: Path) -> bytes:
    with path.open("rb", buffering=0) as file:
        head = file.read(_USED.size)
        used = _USED.unpack(head)[0] if len(head) == _USED.size else 0
        return head + file.read(used - _USED.size) if used else bytes(_USED.size)


def _entries(memory: memoryview) -> Iterator[tuple[SeriesKey, memoryview[float]]]:
    position, (used,) = _USED.size, _USED.unpack_from(memory)
    while position < used:
        name_length, size = _LENGTHS.unpack_from(memory, position)
        name_start = position + _LENGTHS.size
        start = name_start + name_length
        position = start + 8 * size
        yield tuple(json.loads(bytes(memory[name_start:start]))), memory[start:position].cast("d")
