"""The pipeline's one door to metrics, spans and the access log."""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Mapping
from pathlib import Path

from gateway.telemetry.access_log import log_request
from gateway.telemetry.cells import worker_died
from gateway.telemetry.metrics import CONTENT_TYPE, Metrics
from gateway.telemetry.record import Record

__all__ = ["CONTENT_TYPE", "Telemetry", "worker_died"]

TRACE_HEADERS = ("traceparent", "tracestate", "baggage")
LAG_TICK = 0.25
LAG_WINDOW = 30.0

logger = logging.getLogger(__name__)


class Telemetry:
    def __init__(self, *, access_log: bool, shared_dir: Path | None = None) -> None:
        """Workers that are given the same `shared_dir` report each other's metrics too."""
        self.access_log = access_log
        self.metrics = Metrics(shared_dir)
        self._lag_monitor: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._lag_monitor = asyncio.create_task(self._watch_lag())

    async def close(self) -> None:
        if self._lag_monitor is not None:
            self._lag_monitor.cancel()
        self.metrics.close()

    def begin(self, record: Record, headers: Mapping[str, str]) -> dict[str, str]:
        """Open a request's span, if tracing is on. Returns the trace headers for the backend."""
        return {name: headers[name] for name in TRACE_HEADERS if name in headers}

    def finish(self, record: Record) -> None:
        """Report a request, however it ended. Never raises."""
        record.ended = record.ended or time.monotonic()
        try:
            self.metrics.observe(record)
            if self.access_log:
                log_request(record, None)
        except Exception:
            logger.exception("A request could not be reported.")

    async def _watch_lag(self) -> None:
        # The worst of a window, because a scrape would seldom catch the one late tick.
        recent: deque[float] = deque(maxlen=round(LAG_WINDOW / LAG_TICK))
        while True:
            due = time.monotonic() + LAG_TICK
            await asyncio.sleep(LAG_TICK)
            recent.append(max(0.0, time.monotonic() - due))
            self.metrics.loop_lag(max(recent))
