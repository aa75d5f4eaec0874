"""The pipeline's interface to metrics, spans, the access log and the ledger."""

from __future__ import annotations

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.core.headers import to_forward
from gateway.telemetry.access_log import AccessLog
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.record import Operation, Record
from gateway.telemetry.trace import Trace

if TYPE_CHECKING:
    from gateway.telemetry.spans.tracing import Tracing

TRACE_HEADERS = ("traceparent", "tracestate", "baggage")
LAG_INTERVAL = 0.25
LAG_WINDOW = 30.0

logger = logging.getLogger(__name__)


class Telemetry:
    def __init__(self, *, access_log: bool, shared_dir: Path | None = None) -> None:
        """Workers that are given the same `shared_dir` report each other's metrics too."""
        self.access_log = access_log
        self.ledger: Callable[[Record, str | None], None] | None = None
        """It takes each record with its trace id."""
        self._log = AccessLog()
        self.metrics = Metrics(shared_dir)
        self._tracing = _create_tracing(self.metrics)
        self._trace_headers = self._tracing.header_names if self._tracing else TRACE_HEADERS
        self._lag_monitor: asyncio.Task[None] | None = None

    async def start(self) -> None:
        self._lag_monitor = asyncio.create_task(self._monitor_lag())

    async def close(self) -> None:
        if self._lag_monitor is not None:
            self._lag_monitor.cancel()
        if self._tracing is not None:
            await self._tracing.close()
        await asyncio.to_thread(self._log.close)
        self.metrics.close()

    def begin(self, operation: Operation, headers: Mapping[str, str]) -> Trace:
        """Open a request's span, if tracing is on."""
        received = to_forward(headers, self._trace_headers)
        return Trace(received) if self._tracing is None else self._tracing.begin(operation, received, headers)

    def finish(self, record: Record, trace: Trace) -> None:
        """Report a request, however it ended. Never raises."""
        record.ended = record.ended or time.monotonic()
        try:
            self.metrics.observe(record)
            trace_id = self._tracing.finish(record, trace) if self._tracing and trace.span else None
            if self.ledger is not None and record.operation != "stored_response":
                self.ledger(record, trace_id)
            if self.access_log:
                self._log.add(record, trace_id)
        except Exception:
            logger.exception("A request could not be reported.")

    async def _monitor_lag(self) -> None:
        # Report the highest recent lag, because a scrape would seldom see a single late sample.
        recent: deque[float] = deque(maxlen=round(LAG_WINDOW / LAG_INTERVAL))
        while True:
            due = time.monotonic() + LAG_INTERVAL
            await asyncio.sleep(LAG_INTERVAL)
            recent.append(max(0.0, time.monotonic() - due))
            self.metrics.loop_lag(max(recent))


def _create_tracing(metrics: Metrics) -> Tracing | None:
    """Tracing is off, and OpenTelemetry is not imported, until the environment names an exporter."""
    setting = os.environ.get
    if setting("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        return None
    endpoint = setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") or setting("OTEL_EXPORTER_OTLP_ENDPOINT")
    names = setting("OTEL_TRACES_EXPORTER", "").strip() or ("otlp" if endpoint else "none")
    exporters = [name for name in names.lower().replace(",", " ").split() if name != "none"]
    if not exporters:
        return None
    from gateway.telemetry.spans.tracing import Tracing

    # Create both series now, because only the event loop's thread may create one.
    for reason in "queue_full", "export_failed":
        metrics.spans_dropped(reason, 0)
    return Tracing(exporters, metrics.spans_dropped)
