"""Filling in and ending the span of a finished request, within a size that collectors accept."""

import os

from msgspec.structs import asdict
from opentelemetry.sdk.trace import Span, SpanLimits
from opentelemetry.trace import StatusCode

from gateway.telemetry.record import CLIENT_LEFT, Record
from gateway.telemetry.redaction import REDACTED, Redaction
from gateway.telemetry.span_content import TRUNCATED, Attributes, Value
from gateway.telemetry.trace import MAX_BODY, OutputBuffer

MAX_SPAN_BYTES = 3 * 2**20  # By default, collectors refuse a gRPC message of over 4 MiB.
MAX_VALUE_BYTES = 2**20
MAX_ATTRIBUTES = 10_000  # The SDK's default of 128 would hold about 60 messages.
MAX_ERROR_LENGTH = 8192

# SpanWriter applies the limits. The SDK would drop the first attributes, which matter most.
NO_SDK_LIMITS = SpanLimits(
    max_span_attributes=SpanLimits.UNSET,
    max_attribute_length=SpanLimits.UNSET,
    max_span_attribute_length=SpanLimits.UNSET,
)

_EXCEPTION_TYPES = {
    400: "BadRequestError",
    401: "AuthenticationError",
    403: "PermissionDeniedError",
    404: "NotFoundError",
    429: "RateLimitError",
    **dict.fromkeys((500, 502, 503), "InternalServerError"),
}
_PROTOBUF_OVERHEAD = 16  # Bytes around one attribute, or one number of a vector.
_PENDING_OVERHEAD = 8192  # Bytes of memory for a PendingSpan without its bodies.


class PendingSpan:
    """A span that waits in the queue. It copies what it needs of the record, so that its size is known."""

    def __init__(self, span: Span, record: Record, output: OutputBuffer) -> None:
        self.span, self.output, self.content = span, output, record.span_content
        self.status, self.stream = record.status, record.stream
        self.started, self.first_token, self.ended = record.started, record.first_token, record.ended
        error = record.error
        self.error = short_text(error.traced_message or error.message, MAX_ERROR_LENGTH) if error else None
        self.attributes = [
            (name, short_text(value) if isinstance(value, str) else value)
            for name, value in _record_attributes(record)
            if value is not None
        ]
        request = b"" if record.body is None else bytes(record.body)
        self.request = request[:MAX_BODY]
        if max(len(request), output.bytes_sent) > MAX_BODY:
            self.attributes.append((TRUNCATED, True))
        self.memory_size = len(self.request) + output.memory_size + len(self.error or "") + _PENDING_OVERHEAD

    def timestamp(self, monotonic: float) -> int:
        return (self.span.start_time or 0) + round((monotonic - self.started) * 1e9)


class SpanWriter:
    def __init__(self, hide: Redaction) -> None:
        self._hide = hide
        limits = SpanLimits()
        self._max_length = limits.max_span_attribute_length or MAX_VALUE_BYTES
        count_is_set = {"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"} & os.environ.keys()
        self._max_attributes = (count_is_set and limits.max_span_attributes) or MAX_ATTRIBUTES

    def end(self, pending: PendingSpan) -> int:
        """End the span at the time that its request ended. Returns about how many bytes it takes to send."""
        span, failed, end_time = pending.span, pending.status >= 400, pending.timestamp(pending.ended)
        attributes, size = self._within_limits(self._attributes(pending))
        span.update_name(pending.content.name)
        span.set_attributes(attributes)
        if pending.stream and (pending.first_token is not None or not failed):
            # A stream may finish with no content, as when hidden reasoning used up its tokens.
            first_token = end_time if pending.first_token is None else pending.timestamp(pending.first_token)
            span.add_event("First Token Stream Event", timestamp=first_token)
        if failed:
            kind, message = _EXCEPTION_TYPES.get(pending.status, "Error"), self._error_message(pending)
            span.add_event("exception", {"exception.type": kind, "exception.message": message}, end_time)
            span.set_status(StatusCode.ERROR, message)
            size += 2 * len(message)
        else:
            span.set_status(StatusCode.OK)
        span.end(end_time)
        return size

    def _attributes(self, pending: PendingSpan) -> Attributes:
        yield from pending.attributes
        sent = bytes(pending.output)
        is_sse = pending.stream and not sent.lstrip().startswith(b"{")
        if pending.status >= 400 and not is_sse:
            sent = b""  # An error body is not the model's output.
        try:
            yield from pending.content.body_attributes(pending.request, sent, is_sse, self._hide)
        except RecursionError:
            yield TRUNCATED, True

    def _within_limits(self, candidates: Attributes) -> tuple[dict[str, Value], int]:
        """The attributes that fit in a span, and their size."""
        attributes: dict[str, Value] = {}
        total = 0
        for name, value in candidates:
            if value is None:
                continue
            size = len(name) + _PROTOBUF_OVERHEAD
            if isinstance(value, str):
                data = value[: self._max_length].encode(errors="replace")[:MAX_VALUE_BYTES]
                if len(kept := data.decode(errors="ignore")) < len(value):
                    attributes[TRUNCATED] = True
                value, size = kept, size + len(data)
            elif isinstance(value, list):
                size += _PROTOBUF_OVERHEAD * len(value)
            if total + size > MAX_SPAN_BYTES or len(attributes) >= self._max_attributes:
                return attributes | {TRUNCATED: True}, total
            attributes[name] = value
            total += size
        return attributes, total

    def _error_message(self, pending: PendingSpan) -> str:
        if pending.error is None:
            text = "The client left." if pending.status == CLIENT_LEFT else "The request failed."
        else:
            # A backend's error may quote any part of the request or the answer.
            text = REDACTED if self._hide.flags else pending.error
        return f"Error code: {pending.status} - {text}"


def short_text(text: str, max_length: int = 256) -> str:
    """Also replaces lone surrogates, which headers and errors can hold and protobuf refuses."""
    return text[:max_length].encode(errors="replace").decode()


def _record_attributes(record: Record) -> Attributes:
    yield "openinference.span.kind", record.span_content.kind
    yield from record.span_content.record_attributes(record)
    yield "llm.cost.total", record.cost
    yield "gateway.usage_estimated", True if record.usage and record.usage.estimated else None
    yield "gateway.request_id", record.request_id
    yield "gateway.route", record.route
    yield "gateway.status", record.status
    yield "gateway.key", record.key
    yield "gateway.backend", record.backend
    yield "gateway.attempts", record.attempts or None
    yield "gateway.queue_ms", record.queue_wait and round(1000 * record.queue_wait, 1)
    if (miss := record.cache_miss) is not None:
        yield "gateway.cache_miss", str(miss)
        yield from ((f"gateway.cache_miss.{name}", value) for name, value in asdict(miss).items())
