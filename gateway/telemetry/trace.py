"""A request's place in a trace, from its arrival until it is reported."""

from typing import Any

from msgspec import Struct

from gateway.telemetry.output import KeptOutput


class Trace(Struct):
    headers: dict[str, str]
    """The trace context to send to the backend."""
    span: Any = None
    """None when the request is not traced."""
    output: KeptOutput | None = None
    """Collects what the client is sent, a JSON body or SSE, when there is a span to show it."""
