"""A captured request as a whole span, small enough for any collector to accept."""

import os
from collections.abc import Iterable
from itertools import chain

from msgspec import Struct
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, SpanLimits
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, Status, StatusCode

from gateway.telemetry.record import CLIENT_LEFT, Operation
from gateway.telemetry.spans.attributes import Content, Value, outline
from gateway.telemetry.spans.capture import Capture
from gateway.telemetry.spans.encoding import SCOPE
from gateway.telemetry.spans.redaction import REDACTED, Hiding

# Collectors refuse a gRPC message of over 4 MiB unless they are told otherwise.
MAX_SPAN = 3 * 2**20
MAX_VALUE = 2**20
MAX_ATTRIBUTES = 10_000

NAMES: dict[Operation, str] = {
    "chat": "ChatCompletion",
    "text_completion": "Completion",
    "embeddings": "CreateEmbeddings",
    "tokenize": "Tokenize",
    "detokenize": "Detokenize",
}
_EXCEPTIONS = {
    400: "BadRequestError",
    401: "AuthenticationError",
    403: "PermissionDeniedError",
    404: "NotFoundError",
    429: "RateLimitError",
    **dict.fromkeys((500, 502, 503), "InternalServerError"),
}
_OK = Status(StatusCode.OK)
_FRAMING = 16  # Protobuf's bytes around one attribute, or one number of a vector.


class OpenSpan(Struct):
    """What is needed of the SDK's span, which is many times larger and would wait in the queue."""

    context: SpanContext
    parent: SpanContext | None
    start_time: int
    session: str | None


class SpanBuilder:
    def __init__(self, hide: Hiding, resource: Resource) -> None:
        self._hide, self._resource, self._scope = hide, resource, InstrumentationScope(SCOPE)
        limits = SpanLimits()
        self._max_characters = limits.max_span_attribute_length or MAX_VALUE
        # The SDK's default of 128 would hold about 60 messages.
        chosen = {"OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT", "OTEL_ATTRIBUTE_COUNT_LIMIT"} & os.environ.keys()
        self._max_attributes = (chosen and limits.max_span_attributes) or MAX_ATTRIBUTES

    def build(self, span: OpenSpan, capture: Capture) -> tuple[ReadableSpan, int]:
        """The span, and about how many bytes it takes on the wire."""
        record = capture.record
        essentials = [("session.id", span.session and _encodable(span.session)), *outline(capture)]
        try:
            attributes, size = self._fit(chain(essentials, Content(capture, self._hide).attributes()))
        except RecursionError:
            attributes, size = self._fit(essentials)
            attributes["gateway.truncated"] = True
        if capture.truncated:
            attributes["gateway.truncated"] = True

        def clock(moment: float) -> int:
            return span.start_time + round((moment - record.started) * 1e9)

        events, status = [], _OK
        if record.stream and (record.first_token is not None or record.status < 400):
            # A stream may finish with no content, as when hidden reasoning used up its tokens.
            moment = record.ended if record.first_token is None else record.first_token
            events.append(Event("First Token Stream Event", timestamp=clock(moment)))
        if record.status >= 400:
            message = self._error_message(capture)
            details = {
                "exception.type": _EXCEPTIONS.get(record.status, "Error"),
                "exception.message": message,
            }
            events.append(Event("exception", details, clock(record.ended)))
            status = Status(StatusCode.ERROR, message)
            size += 2 * len(message)
        whole = ReadableSpan(
            NAMES[record.operation],
            span.context,
            span.parent,
            self._resource,
            attributes,
            events,
            status=status,
            start_time=span.start_time,
            end_time=clock(record.ended),
            instrumentation_scope=self._scope,
        )
        return whole, size

    def _fit(self, candidates: Iterable[tuple[str, Value | None]]) -> tuple[dict[str, Value], int]:
        """Take attributes until the span is full."""
        attributes: dict[str, Value] = {}
        size, cut = 0, False
        for name, value in candidates:
            if value is None:
                continue
            length = 0
            if isinstance(value, str):
                length = len(value) if value.isascii() else len(value.encode(errors="replace"))
                if length > MAX_VALUE or len(value) > self._max_characters:
                    data = value[: self._max_characters].encode(errors="replace")[:MAX_VALUE]
                    value, length, cut = data.decode(errors="ignore"), len(data), True
            elif isinstance(value, list):
                length = _FRAMING * len(value)
            length += len(name) + _FRAMING
            if size + length > MAX_SPAN or len(attributes) >= self._max_attributes:
                cut = True
                break
            attributes[name] = value
            size += length
        if cut:
            attributes["gateway.truncated"] = True
        return attributes, size

    def _error_message(self, capture: Capture) -> str:
        status = capture.record.status
        if capture.error is None:
            text = "The client left." if status == CLIENT_LEFT else "The request failed."
        else:
            # A backend's error may quote any part of the request or the answer.
            text = REDACTED if self._hide.anything else _encodable(capture.error)
        return f"Error code: {status} - {text}"


def _encodable(text: str) -> str:
    """Headers and errors can hold lone surrogates, which protobuf refuses."""
    return text.encode(errors="replace").decode()
