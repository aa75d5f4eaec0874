"""The part of tracing that runs on the event loop: starting a span, and queueing it when its request ends."""

import asyncio
import logging
from collections.abc import Callable, Mapping, Sequence

from opentelemetry.context import Context
from opentelemetry.propagators.textmap import TextMapPropagator
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.trace import format_trace_id, set_span_in_context

from gateway.core.errors import SetupError
from gateway.telemetry.record import Operation, Record
from gateway.telemetry.redaction import Redaction
from gateway.telemetry.spans.export_queue import ExportQueue, create_exporter
from gateway.telemetry.spans.writer import NO_SDK_LIMITS, PendingSpan, SpanWriter, short_text
from gateway.telemetry.trace import OutputBuffer, Trace

SESSION_HEADER = "agent-session-id"

# These two would let any client fill the log, by sending malformed trace headers.
logging.getLogger("opentelemetry.baggage.propagation").setLevel(logging.ERROR)
logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)


class Tracing:
    def __init__(self, exporters: Sequence[str], dropped: Callable[[str, int], None]) -> None:
        self._propagator = _propagator()
        self.header_names = tuple(self._propagator.fields)
        provider = TracerProvider(resource=_resource(), shutdown_on_exit=False, span_limits=NO_SDK_LIMITS)
        self._tracer = provider.get_tracer("gateway")
        writer = SpanWriter(Redaction())
        self._queue = ExportQueue([create_exporter(name) for name in exporters], writer, dropped)

    def begin(self, operation: Operation, trace_headers: dict[str, str], headers: Mapping[str, str]) -> Trace:
        parent = self._propagator.extract(trace_headers, Context())
        span = self._tracer.start_span(operation, parent)
        upstream: dict[str, str] = {}
        self._propagator.inject(upstream, set_span_in_context(span, parent))
        if "baggage" in upstream:
            # Forward the client's own text, because the SDK escapes an entry's properties into its value.
            upstream["baggage"] = trace_headers.get("baggage", upstream["baggage"])
        if not span.is_recording():
            return Trace(upstream)
        if session := headers.get(SESSION_HEADER):
            span.set_attribute("session.id", short_text(session))
        return Trace(upstream, span, OutputBuffer())

    def finish(self, record: Record, trace: Trace) -> str:
        """Queue the span of a traced request, and return its trace id."""
        self._queue.put(PendingSpan(trace.span, record, trace.output or OutputBuffer()))
        return format_trace_id(trace.span.context.trace_id)

    async def close(self) -> None:
        await asyncio.to_thread(self._queue.close)


def _propagator() -> TextMapPropagator:
    try:
        from opentelemetry import propagate  # Reads OTEL_PROPAGATORS as it is imported.
    except ValueError as error:
        raise SetupError(f"OTEL_PROPAGATORS cannot be used: {error}") from None
    return propagate.get_global_textmap()


def _resource() -> Resource:
    resource = Resource.create()
    if str(resource.attributes.get(SERVICE_NAME)).startswith("unknown_service"):
        return resource.merge(Resource({SERVICE_NAME: "token-gateway"}))
    return resource
