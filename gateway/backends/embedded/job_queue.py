"""A queue for a few threads, in which some jobs exclude each other. A job that waits holds no thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass


@dataclass(eq=False)
class _Job:
    work: Callable[[], None]
    locks: set[str]
    future: Future[None]


class JobQueue:
    def __init__(self, slots: int, max_waiting: int) -> None:
        self._slots = slots
        self._capacity = slots + max_waiting
        self._threads = ThreadPoolExecutor(slots, "embedded")
        self._mutex = threading.Lock()
        self._waiting: list[_Job] = []
        self._running: list[_Job] = []

    def submit(self, work: Callable[[], None], locks: set[str]) -> Future[None] | None:
        """None if the queue is full. Jobs that name the same lock run one at a time."""
        job = _Job(work, locks, Future())
        with self._mutex:
            self._waiting = [other for other in self._waiting if not other.future.cancelled()]
            if len(self._running) + len(self._waiting) >= self._capacity:
                return None
            self._waiting.append(job)
            self._start_ready()
        return job.future

    def _start_ready(self) -> None:
        taken = {lock for job in self._running for lock in job.locks}
        for job in self._waiting.copy():
            if len(self._running) < self._slots and taken.isdisjoint(job.locks):
                self._waiting.remove(job)
                if not job.future.set_running_or_notify_cancel():
                    continue
                self._running.append(job)
                self._threads.submit(self._run, job)
            if not job.future.cancelled():
                taken |= job.locks  # A waiting job reserves its locks, so that later jobs cannot starve it.

    def _run(self, job: _Job) -> None:
        try:
            job.work()
        except Exception as error:
            job.future.set_exception(error)
        else:
            job.future.set_result(None)
        with self._mutex:
            self._running.remove(job)
            self._start_ready()
