"""A queue for a few threads, in which some jobs exclude each other. A job that waits holds no thread."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass


@dataclass(eq=False)
class _Job:
    work: Callable[[], None]
    turns: set[str]
    future: Future[None]


class TurnQueue:
    def __init__(self, slots: int, max_waiting: int) -> None:
        self._slots = slots
        self._places = slots + max_waiting
        self._threads = ThreadPoolExecutor(slots, "embedded")
        self._lock = threading.Lock()
        self._waiting: list[_Job] = []
        self._running: list[_Job] = []

    def submit(self, work: Callable[[], None], turns: set[str]) -> Future[None] | None:
        """None when it is full. Jobs that share a turn run one by one, and can be cancelled until they do."""
        job = _Job(work, turns, Future())
        with self._lock:
            self._waiting = [other for other in self._waiting if not other.future.cancelled()]
            if len(self._running) + len(self._waiting) >= self._places:
                return None
            self._waiting.append(job)
            self._start_ready()
        return job.future

    def _start_ready(self) -> None:
        taken = {turn for job in self._running for turn in job.turns}
        for job in self._waiting.copy():
            if len(self._running) < self._slots and taken.isdisjoint(job.turns):
                self._waiting.remove(job)
                if not job.future.set_running_or_notify_cancel():
                    continue
                self._running.append(job)
                self._threads.submit(self._run, job)
            if not job.future.cancelled():
                taken |= job.turns  # Even if it waits, or later jobs could keep it from ever having them all.

    def _run(self, job: _Job) -> None:
        try:
            job.work()
        except Exception as error:
            job.future.set_exception(error)
        else:
            job.future.set_result(None)
        with self._lock:
            self._running.remove(job)
            self._start_ready()
