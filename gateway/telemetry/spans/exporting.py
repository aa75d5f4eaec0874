"""A bounded queue of finished requests, and the thread that turns them into spans and sends them.

The SDK's own batch processor bounds spans by number only, and wants them built on the event loop.
"""

import importlib
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SpanExporter, SpanExportResult

from gateway.core.errors import SetupError
from gateway.telemetry.spans.building import OpenSpan, SpanBuilder
from gateway.telemetry.spans.capture import Capture
from gateway.telemetry.spans.encoding import encode_spans

MAX_QUEUED_BYTES = 32 * 2**20
BATCH_BYTES = 2**20
"""A batch is in memory several times over while it is sent. A larger span goes alone."""
FLUSH_SECONDS = 2.0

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
    module: Any = importlib.import_module(_OTLP_MODULES[protocol])
    # The exporters take no encoder as an argument. Should they stop using this name, they are only slower.
    module.encode_spans = encode_spans
    exporter: SpanExporter = module.OTLPSpanExporter()
    return exporter


class ExportQueue:
    def __init__(
        self, exporters: Sequence[SpanExporter], builder: SpanBuilder, dropped: Callable[[str, int], None]
    ) -> None:
        self._exporters, self._builder, self._dropped = exporters, builder, dropped
        self._max_spans = _setting("OTEL_BSP_MAX_QUEUE_SIZE", 2048)
        # Smaller than the SDK's 512, because the event loop shares the interpreter with a batch's work.
        self._batch_size = min(_setting("OTEL_BSP_MAX_EXPORT_BATCH_SIZE", 128), self._max_spans)
        self._delay = _setting("OTEL_BSP_SCHEDULE_DELAY", 1000) / 1000
        self._queue: deque[tuple[OpenSpan, Capture]] = deque()
        # Each total has one writing thread, so neither needs a lock.
        self._bytes_in = self._bytes_out = 0
        self._due = threading.Event()
        self._closing = False
        self._thread = threading.Thread(target=self._run, name="span-export", daemon=True)
        self._thread.start()

    def put(self, span: OpenSpan, capture: Capture) -> None:
        """Never waits: a span that does not fit is dropped."""
        queued = self._bytes_in - self._bytes_out + capture.size
        if queued > MAX_QUEUED_BYTES or len(self._queue) >= self._max_spans:
            self._dropped("queue_full", 1)
            return
        self._bytes_in += capture.size
        self._queue.append((span, capture))
        if (len(self._queue) >= self._batch_size or queued > BATCH_BYTES) and not self._due.is_set():
            self._due.set()

    def close(self) -> None:
        """Send what is queued, unless the collector takes too long. Blocks."""
        self._closing = True
        self._due.set()
        self._thread.join(FLUSH_SECONDS)
        self._queue.clear()
        for exporter in self._exporters:
            exporter.shutdown()

    def _run(self) -> None:
        while not self._closing or self._queue:
            if not self._closing:
                self._due.wait(self._delay)
            self._due.clear()
            try:
                self._send_queued()
            except Exception:
                logger.exception("Spans could not be exported.")

    def _send_queued(self) -> None:
        batch: list[ReadableSpan] = []
        batch_bytes = 0
        for _ in range(len(self._queue)):
            if (built := self._build_next()) is None:
                continue
            span, size = built
            if len(batch) >= self._batch_size or batch_bytes + size > BATCH_BYTES:
                self._send(batch)
                batch_bytes = 0
            batch.append(span)
            batch_bytes += size
        self._send(batch)

    def _build_next(self) -> tuple[ReadableSpan, int] | None:
        try:
            span, capture = self._queue.popleft()
        except IndexError:  # `close` has given up on the rest.
            return None
        self._bytes_out += capture.size
        try:
            return self._builder.build(span, capture)
        except Exception:
            logger.exception("The span of request %r could not be built.", capture.record.request_id)
            self._dropped("export_failed", 1)
            return None

    def _send(self, batch: list[ReadableSpan]) -> None:
        for exporter in self._exporters:
            if batch and exporter.export(batch) is not SpanExportResult.SUCCESS:
                self._dropped("export_failed", len(batch))
        batch.clear()  # A failed export leaves a cycle of frames, which would keep the spans alive.


def _setting(name: str, default: int) -> int:
    value = os.environ.get(name, "").strip() or str(default)
    if not value.isdecimal() or int(value) == 0:
        raise SetupError(f"{name} must be a whole number above 0, not {value!r}.")
    return int(value)
