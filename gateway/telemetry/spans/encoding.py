"""The gateway's spans as OTLP.

The SDK's encoder copies every attribute through several messages, which was two thirds of a span's
whole cost. This one writes in place, and a test holds it to the same result.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from opentelemetry.exporter.otlp.proto.common import trace_encoder
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, SpanFlags
from opentelemetry.sdk.trace import ReadableSpan

SCOPE = "gateway"

_ROOT = SpanFlags.SPAN_FLAGS_CONTEXT_HAS_IS_REMOTE_MASK
_HAS_REMOTE_PARENT = _ROOT | SpanFlags.SPAN_FLAGS_CONTEXT_IS_REMOTE_MASK


def encode_spans(spans: Sequence[ReadableSpan]) -> ExportTraceServiceRequest:
    scope = spans[0].instrumentation_scope if spans else None
    if scope is None or scope.name != SCOPE:
        return trace_encoder.encode_spans(spans)
    # A batch has one resource and scope, which the SDK writes around a placeholder.
    first = spans[0]
    placeholder = ReadableSpan("", first.context, resource=first.resource, instrumentation_scope=scope)
    request = trace_encoder.encode_spans([placeholder])
    encoded = request.resource_spans[0].scope_spans[0].spans
    encoded.pop()
    for span in spans:
        _write_span(encoded.add(), span)
    return request


def _write_span(target: Span, span: ReadableSpan) -> None:
    context, parent, status = span.context, span.parent, span.status
    target.name, target.kind = span.name, Span.SPAN_KIND_INTERNAL
    target.trace_id, target.span_id = context.trace_id.to_bytes(16), context.span_id.to_bytes(8)
    target.flags = _ROOT if parent is None else _HAS_REMOTE_PARENT
    if parent is not None:
        target.parent_span_id = parent.span_id.to_bytes(8)
        target.trace_state = context.trace_state.to_header()
    target.start_time_unix_nano, target.end_time_unix_nano = span.start_time or 0, span.end_time or 0
    target.status.code, target.status.message = status.status_code.value, status.description or ""  # type: ignore[assignment]
    _write_attributes(target.attributes, span.attributes or {})
    for event in span.events:
        added = target.events.add(name=event.name, time_unix_nano=event.timestamp)
        _write_attributes(added.attributes, event.attributes or {})


def _write_attributes(target: Any, attributes: Mapping[str, Any]) -> None:
    add = target.add
    for name, value in attributes.items():
        pair = add()
        pair.key = name
        kind = type(value)
        if kind is str:
            pair.value.string_value = value
        elif kind is int:
            pair.value.int_value = value
        elif kind is bool:
            pair.value.bool_value = value
        elif kind is float:
            pair.value.double_value = value
        else:
            add_number = pair.value.array_value.values.add
            for number in value:
                add_number().double_value = number
