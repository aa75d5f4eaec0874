"""The interface through which an endpoint says what its spans show."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, TypeAlias

from gateway.telemetry.redaction import Redaction

if TYPE_CHECKING:
    from gateway.telemetry.record import Record

Value: TypeAlias = str | bool | int | float | list[float]
Attributes: TypeAlias = Iterable[tuple[str, Value | None]]
"""The most important come first, because a full span takes no more. A value of None is left out."""

TRUNCATED = "gateway.truncated"


class SpanContent:
    """This base class shows nothing of a request or its answer."""

    name = "Request"
    kind = "CHAIN"
    """OpenInference's span kind."""

    def record_attributes(self, record: Record) -> Attributes:
        """Short values that are never hidden, such as the model and usage. Runs on the event loop."""
        return ()

    def body_attributes(self, received: bytes, sent: bytes, stream: bool, hide: Redaction) -> Attributes:
        """Runs on the export thread. Either body may be empty, cut short or invalid. A stream is SSE."""
        return ()
