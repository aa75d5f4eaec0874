"""Several worker processes, each restarted if it dies."""

from __future__ import annotations

import contextlib
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from gateway.config.schema import Config
from gateway.core.errors import RunError, SetupError
from gateway.server.reloading import ConfigSource
from gateway.server.service import Service
from gateway.server.sockets import Listeners
from gateway.server.worker import SIGNALS, run_worker
from gateway.telemetry.log_writer import drain_output
from gateway.telemetry.series_store import worker_died

RESTART_INTERVAL = 1.0
EXIT_GRACE = 10.0
"""How long after the drain a worker may take to exit before it is killed."""

logger = logging.getLogger(__name__)


@dataclass
class _Worker:
    process: BaseProcess
    reports: Connection
    """The worker sends each configuration that it has begun to serve, or the `SetupError` that stopped it."""
    started: float
    is_ready: bool = False


class Supervisor:
    def __init__(self, config: Config, source: ConfigSource, listeners: list[Listeners]) -> None:
        self._config = config
        """The last good configuration. A worker restarts with it even if the file is broken by then."""
        self._source = source
        self._listeners = listeners
        self._workers: dict[int, _Worker] = {}
        self._restart_at = dict.fromkeys(range(len(listeners)), 0.0)
        self._is_stopping = self._has_started = False

    def run(self, on_ready: Callable[[], None]) -> None:
        """Returns after a signal to stop. Raises `SetupError` if the workers cannot start."""
        for number in SIGNALS:
            signal.signal(number, self._on_signal)
        with tempfile.TemporaryDirectory(prefix="token-gateway-") as folder:
            try:
                while not self._is_stopping:
                    self._poll_workers(Path(folder))
                    ready = sum(worker.is_ready for worker in self._workers.values())
                    if not self._has_started and ready == len(self._listeners):
                        self._has_started = True
                        on_ready()
            finally:
                self._stop_workers()

    def _on_signal(self, number: int, frame: object) -> None:
        if number == signal.SIGHUP:
            self._signal_workers(number)
        else:
            self._is_stopping = True

    def _signal_workers(self, number: int) -> None:
        for worker in list(self._workers.values()):
            if worker.process.pid is not None and worker.process.exitcode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(worker.process.pid, number)

    def _poll_workers(self, metrics_dir: Path) -> None:
        for slot, due in list(self._restart_at.items()):
            if due <= time.monotonic():
                del self._restart_at[slot]
                self._spawn(slot, metrics_dir)
        readable = wait([worker.reports for worker in self._workers.values()], timeout=0.25)
        for slot, worker in list(self._workers.items()):
            if worker.reports in readable:
                try:
                    self._on_report(worker, worker.reports.recv())
                except (EOFError, OSError):
                    self._on_worker_exit(slot, metrics_dir)

    def _on_report(self, worker: _Worker, report: Config | SetupError) -> None:
        if isinstance(report, Config):
            self._config, worker.is_ready = report, True
        elif not self._has_started:
            raise report
        else:
            logger.error("A worker could not start. %s", report)

    def _on_worker_exit(self, slot: int, metrics_dir: Path) -> None:
        if self._is_stopping:
            return
        worker = self._workers.pop(slot)
        worker.process.join()
        worker.reports.close()
        pid, status = worker.process.pid, worker.process.exitcode
        if not (self._has_started or worker.is_ready):
            raise RunError(f"A worker exited with status {status} while starting.")
        logger.error("The worker %s exited with status %s, and is being replaced.", pid, status)
        worker_died(metrics_dir, pid or 0)
        self._restart_at[slot] = worker.started + RESTART_INTERVAL

    def _spawn(self, slot: int, metrics_dir: Path) -> None:
        if self._has_started:
            self._source.mark_changed()
        # Forking lets workers share this process's imports. It is safe, since there is no event loop here,
        # and the only threads are the log writers, which restart in the child.
        context = multiprocessing.get_context("fork")
        reports, reporter = context.Pipe(duplex=False)
        create = partial(
            Service, self._config, self._listeners[slot], metrics_dir=metrics_dir, is_first_worker=slot == 0
        )
        others = {each.main for each in self._listeners} - {self._listeners[slot].main}
        process = context.Process(
            target=_worker_main, args=(create, self._source, reporter, others, os.getpid())
        )
        signal.pthread_sigmask(signal.SIG_BLOCK, SIGNALS)  # Until the worker has handlers of its own.
        try:
            process.start()
            self._workers[slot] = _Worker(process, reports, time.monotonic())
        finally:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
            reporter.close()

    def _stop_workers(self) -> None:
        self._is_stopping = True
        self._signal_workers(signal.SIGTERM)
        # Close our copies of the sockets, or the kernel would queue connections for workers that have exited.
        for listeners in self._listeners:
            listeners.main.close()
        deadline = time.monotonic() + self._config.server.drain + EXIT_GRACE
        for worker in self._workers.values():
            worker.process.join(max(0.0, deadline - time.monotonic()))
            worker.process.kill()


def _worker_main(
    create: Callable[[], Service],
    source: ConfigSource,
    reporter: Connection,
    other_listeners: set[socket.socket],
    supervisor: int,
) -> None:
    for listener in other_listeners:
        listener.close()
    threading.Thread(target=_stop_when_orphaned, args=(supervisor,), daemon=True).start()
    try:
        run_worker(create, source, reporter.send)
    except SetupError as error:
        reporter.send(SetupError(str(error)))
    except Exception:
        logger.exception("The worker failed.")
        sys.exit(1)
    finally:
        drain_output()


def _stop_when_orphaned(supervisor: int) -> None:
    while os.getppid() == supervisor:
        time.sleep(1)
    os.kill(os.getpid(), signal.SIGTERM)
