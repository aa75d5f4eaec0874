"""The event loop's share of a span: sampling and ids at the start, a hand-over at the end."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping, Sequence

from opentelemetry.context import Context
from opentelemetry.propagators.textmap import TextMapPropagator
from opentelemetry.sdk.resources import SERVICE_NAME, Resource
from opentelemetry.sdk.trace import ReadableSpan, TracerProvider
from opentelemetry.trace import format_trace_id, set_span_in_context

from gateway.core.errors import SetupError
from gateway.telemetry.output import KeptOutput
from gateway.telemetry.record import Operation, Record
from gateway.telemetry.spans.building import NAMES, OpenSpan, SpanBuilder
from gateway.telemetry.spans.capture import Capture
from gateway.telemetry.spans.encoding import SCOPE
from gateway.telemetry.spans.exporting import ExportQueue, create_exporter
from gateway.telemetry.spans.redaction import Hiding
from gateway.telemetry.trace import Trace

SESSION_HEADER = "agent-session-id"
MAX_SESSION = 256

# These two would let any client fill the log, by sending malformed trace headers.
logging.getLogger("opentelemetry.baggage.propagation").setLevel(logging.ERROR)
logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)


class Tracing:
    def __init__(self, exporters: Sequence[str], dropped: Callable[[str, int], None]) -> None:
        self._propagator = _propagator()
        self.header_names = tuple(self._propagator.fields)
        resource = _resource()
        self._tracer = TracerProvider(resource=resource, shutdown_on_exit=False).get_tracer(SCOPE)
        builder = SpanBuilder(Hiding.from_environment(), resource)
        self._queue = ExportQueue([create_exporter(name) for name in exporters], builder, dropped)

    def begin(self, operation: Operation, trace_headers: dict[str, str], headers: Mapping[str, str]) -> Trace:
        parent = self._propagator.extract(trace_headers, Context()) if trace_headers else Context()
        start_time = time.time_ns()
        span = self._tracer.start_span(NAMES[operation], parent, start_time=start_time)
        upstream: dict[str, str] = {}
        self._propagator.inject(upstream, set_span_in_context(span, parent))
        if "baggage" in upstream:
            # The SDK would escape an entry's properties into its value.
            upstream["baggage"] = trace_headers.get("baggage", upstream["baggage"])
        if not isinstance(span, ReadableSpan):
            return Trace(upstream)
        session = headers.get(SESSION_HEADER, "")[:MAX_SESSION] or None
        return Trace(upstream, OpenSpan(span.context, span.parent, start_time, session), KeptOutput())

    def finish(self, record: Record, trace: Trace) -> str:
        """Queue the span of a record that has one. Returns its trace's id."""
        span: OpenSpan = trace.span
        self._queue.put(span, Capture.of(record, trace.output or KeptOutput()))
        return format_trace_id(span.context.trace_id)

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
