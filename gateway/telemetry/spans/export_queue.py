"""A bounded queue of spans, and the thread that ends and sends them.

The SDK's BatchSpanProcessor limits only the number of spans. These hold whole prompts, so the queue and
each batch need a limit in bytes too.
"""

import importlib
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SpanExporter, SpanExportResult

from gateway.core.errors import SetupError
from gateway.telemetry.spans.writer import PendingSpan, SpanWriter

MAX_QUEUED_BYTES = 32 * 2**20
BATCH_BYTES = 2**20
"""Small, because the exporter holds several copies of a batch. A larger span is sent alone."""
FLUSH_TIMEOUT = 2.0

_OTLP_MODULES = {
    "http/protobuf": "opentelemetry.exporter.otlp.proto.http.trace_exporter",
    "grpc": "opentelemetry.exporter.otlp.proto.grpc.trace_exporter",
}

logger = logging.getLogger(__name__)


def create_exporter(name: str) -> SpanExporter:
    """The OTLP exporters read their endpoint, headers, certificates and timeout themselves."""
    if name == "console":
        return ConsoleSpanExporter(out=sys.stdout)
    if name != "otlp":
        raise SetupError(f"OTEL_TRACES_EXPORTER must be otlp, console or none, not {name!r}.")
    general = os.environ.get("OTEL_EXPORTER_OTLP_PROTOCOL")
    protocol = (os.environ.get("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL") or general or "http/protobuf").strip()
    if protocol not in _OTLP_MODULES:
        raise SetupError(f"OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc, not {protocol!r}.")
    exporter: SpanExporter = importlib.import_module(_OTLP_MODULES[protocol]).OTLPSpanExporter()
    return exporter


class ExportQueue:
    def __init__(
        self, exporters: Sequence[SpanExporter], writer: SpanWriter, dropped: Callable[[str, int], None]
    ) -> None:
        self._exporters, self._writer, self._dropped = exporters, writer, dropped
        self._max_spans = _setting("OTEL_BSP_MAX_QUEUE_SIZE", 2048)
        self._batch_size = min(_setting("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 128), self._max_spans)
        self._delay = _setting("OTEL_BSP_SCHEDULE_DELAY", 1000) / 1000
        self._queue: deque[PendingSpan] = deque()
        # The event loop adds to the first and the thread to the second, so neither needs a lock.
        self._bytes_in = self._bytes_out = 0
        self._wake = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="span-export", daemon=True)
        self._thread.start()

    def put(self, pending: PendingSpan) -> None:
        """Never waits: a span that does not fit is dropped."""
        queued = self._bytes_in - self._bytes_out + pending.memory_size
        if queued > MAX_QUEUED_BYTES or len(self._queue) >= self._max_spans:
            self._dropped("queue_full", 1)
            return
        self._bytes_in += pending.memory_size
        self._queue.append(pending)
        if len(self._queue) >= self._batch_size or queued > BATCH_BYTES:
            self._wake.set()

    def close(self) -> None:
        """Send what is queued. Blocks for up to FLUSH_TIMEOUT, and then drops the rest."""
        self._closing = True
        self._wake.set()
        self._thread.join(FLUSH_TIMEOUT)
        self._queue.clear()
        for exporter in self._exporters:
            exporter.shutdown()

    def _run(self) -> None:
        while not self._closing or self._queue:
            if not self._closing:
                self._wake.wait(self._delay)
            self._wake.clear()
            try:
                self._send_queued()
            except Exception:
                logger.exception("Spans could not be exported.")

    def _send_queued(self) -> None:
        batch: list[ReadableSpan] = []
        batch_bytes = 0
        for _ in range(len(self._queue)):
            try:
                pending = self._queue.popleft()
            except IndexError:  # `close` has dropped the rest.
                return
            self._bytes_out += pending.memory_size
            try:
                size = self._writer.end(pending)
            except Exception:
                logger.exception("A %s span could not be built.", pending.content.name)
                self._dropped("export_failed", 1)
                continue
            if len(batch) >= self._batch_size or batch_bytes + size > BATCH_BYTES:
                self._send(batch)
                batch_bytes = 0
            batch.append(pending.span)
            batch_bytes += size
        self._send(batch)

    def _send(self, batch: list[ReadableSpan]) -> None:
        for exporter in self._exporters:
            if batch and exporter.export(batch) is not SpanExportResult.SUCCESS:
                self._dropped("export_failed", len(batch))
        batch.clear()  # After a failed export, a reference cycle in the exporter still holds this list.


def _setting(name: str, default: int) -> int:
    value = os.environ.get(name, "").strip() or str(default)
    if not value.isdecimal() or int(value) == 0:
        raise SetupError(f"{name} must be a whole number above 0, not {value!r}.")
    return int(value)
