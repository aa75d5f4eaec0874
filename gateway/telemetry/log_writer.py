"""Standard output and standard error, written by threads so that no request waits for a log.

A write to a full pipe blocks until its reader catches up. So while the gateway serves, `sys.stdout` and
`sys.stderr` only queue their text, which covers every logger, warning and `print` in the process. Each
stream has its own thread, so that errors still appear while nobody reads the access log.
"""

import contextlib
import io
import logging
import os
import select
import threading
from collections.abc import Iterator
from queue import SimpleQueue

MAX_QUEUED_BYTES = 4 * 2**20
DRAIN_TIMEOUT = 1.0

logger = logging.getLogger(__name__)


class LogWriter(io.TextIOBase):
    """Text that finds the queue full is dropped, and a warning later says how many lines were lost."""

    encoding = "utf-8"

    def __init__(self, descriptor: int, name: str) -> None:
        self._descriptor = descriptor
        self._name = name
        self._reset()
        # A forked worker has no writer thread, and must not repeat what its supervisor had queued.
        os.register_at_fork(after_in_child=self._reset)

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, text: str) -> int:
        data = text.encode(errors="backslashreplace")
        with self._lock:
            if self._queued_bytes < MAX_QUEUED_BYTES:
                self._queued_bytes += len(data)
                self._queue.put(data)
            else:
                self._lost_lines += text.count("\n")
        if self._first_write.acquire(blocking=False):
            threading.Thread(target=self._write_queued, name=self._name, daemon=True).start()
        return len(text)

    def drain(self) -> None:
        """Block until what is queued has been written, or for `DRAIN_TIMEOUT`."""
        if self._queued_bytes:
            self._queue.put(written := threading.Event())
            written.wait(DRAIN_TIMEOUT)

    def _reset(self) -> None:
        self._queue: SimpleQueue[bytes | threading.Event] = SimpleQueue()
        self._queued_bytes = self._lost_lines = 0
        self._lock = threading.RLock()  # Reentrant, because a signal handler or finalizer may log.
        self._first_write = threading.Lock()

    def _write_queued(self) -> None:
        while True:
            item = self._queue.get()
            if isinstance(item, threading.Event):
                item.set()
                continue
            with contextlib.suppress(OSError):
                self._write_all(item)
            lost = 0
            with self._lock:
                self._queued_bytes -= len(item)
                if self._queued_bytes < MAX_QUEUED_BYTES / 2:
                    lost, self._lost_lines = self._lost_lines, 0
            if lost:
                logger.warning("%s was not read fast enough: %d lines are lost.", self._name, lost)

    def _write_all(self, data: bytes) -> None:
        # Lines are written one at a time, so that those of several workers do not mix in a shared pipe.
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:  # The parent process made the pipe non-blocking.
                select.select([], [self._descriptor], [])


STDOUT = LogWriter(1, "Standard output")
STDERR = LogWriter(2, "Standard error")


@contextlib.contextmanager
def background_output() -> Iterator[None]:
    """Replace `sys.stdout` and `sys.stderr`, and write out what is queued at the end."""
    with contextlib.redirect_stdout(STDOUT), contextlib.redirect_stderr(STDERR):
        try:
            yield
        finally:
            drain_output()


def drain_output() -> None:
    STDOUT.drain()
    STDERR.drain()
