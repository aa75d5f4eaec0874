"""Turns the bytes of a backend's stream into the bytes of the client's stream.

The caller passes each read to `feed`, and calls `close` when the backend's body ends. A framer splits
the bytes into events, and the codec relays or translates each one. Neither method raises: on a failure
they return the output before it and set `error`.

The codec also records the model, the reported usage and the amount of output so far, so that a
stream can be charged however it ends.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import msgspec

from gateway.core.errors import GatewayError, bad_backend_response
from gateway.core.events import (
    Event,
    Finish,
    ReasoningDelta,
    ReasoningSignature,
    Start,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)
from gateway.core.usage import Usage
from gateway.protocols.errors import MALFORMED, error_from_json, malformed_answer
from gateway.protocols.output_size import SIZE_PER_TOKEN, output_size
from gateway.protocols.request import StreamWriter
from gateway.protocols.stops import StopCutter
from gateway.protocols.values import new_id, parse_object
from gateway.wire.frames import Frame, Framer


class StreamCodec(ABC):
    has_heartbeats = True
    """SSE comments may be sent in it, to keep the connection alive."""

    def __init__(self, framer: Framer) -> None:
        self._framer = framer
        self.started = False
        """Content has arrived. Until then, the output can be discarded and the request retried."""
        self.finished = False
        self.error: GatewayError | None = None
        self.model: str | None = None
        self.stored_id: str | None = None
        """Set if the backend may keep the answer under this id."""
        self.deltas = 0
        self.size = 0
        """The total `output_size` of the deltas so far."""
        self._reported: Usage | None = None
        self._deltas_at_report = self._size_at_report = 0

    @property
    def estimated_output_tokens(self) -> int:
        """At least one token per delta, and at least the last reported count plus the output since."""
        reported = (self._reported and self._reported.output) or 0
        new_deltas, new_size = self.deltas - self._deltas_at_report, self.size - self._size_at_report
        since = max(new_deltas, new_size // SIZE_PER_TOKEN)
        return max(self.deltas, self.size // SIZE_PER_TOKEN, reported + since)

    @property
    def usage(self) -> Usage | None:
        """The last reported usage. If more output came after it, `output` is an estimate."""
        usage = self._reported
        if usage is None or usage.output is None or self.deltas == self._deltas_at_report:
            return usage
        return msgspec.structs.replace(usage, output=self.estimated_output_tokens, estimated=True)

    def feed(self, data: bytes) -> bytes:
        """Returns the client's bytes for one read from the backend."""
        if self.finished:
            return b""
        output = []
        try:
            for frame in self._framer.feed(data):
                output.append(self.handle(frame) if frame.data else self._handle_no_data(frame))
                if self.finished:
                    break  # Stop parsing, because invalid bytes after the end are not a failure.
        except GatewayError as error:
            self.error = error.with_traceback(None)
        except MALFORMED as error:
            self.error = malformed_answer(error)
        return b"".join(output)

    def close(self) -> bytes:
        """Handle the end of the backend's body. It sets `error` if the answer was incomplete."""
        output = b""
        try:
            for frame in () if self.finished else self._framer.close():
                output += self.handle(frame) if frame.data else self._handle_no_data(frame)
            if not self.finished:
                output += self.handle_end()
        except GatewayError as error:
            self.error = error.with_traceback(None)
        except MALFORMED:
            pass  # The last event was cut off.
        if not self.finished and self.error is None:
            self.error = bad_backend_response("the stream ended before it had finished")
        return output

    def count_output(self, size: int) -> None:
        """Count one delta, given its `output_size`."""
        if size > 0:
            self.started = True
            self.deltas += 1
            self.size += size

    def report_usage(self, usage: Usage | None) -> None:
        """Record the backend's usage. It covers the output so far, unless its output count is 0."""
        if usage is not None and usage is not self._reported:
            self._reported = usage
            if usage.output:
                self._deltas_at_report, self._size_at_report = self.deltas, self.size

    @abstractmethod
    def handle(self, frame: Frame) -> bytes:
        """Returns the client's bytes for one frame. An error event from the backend is raised."""

    def handle_end(self) -> bytes:
        """For a protocol that may end without a marker: set `finished` if the answer was complete."""
        return b""

    @abstractmethod
    def write_error(self, error: GatewayError) -> bytes:
        """The event that ends a broken stream, in the client's format."""

    def _handle_no_data(self, frame: Frame) -> bytes:
        """Relay comments once content has started, and raise a JSON error sent in place of events."""
        if frame.raw.startswith(b"{"):
            fields = parse_object(frame.raw) or {}
            if fields.get("error") or fields.get("object") == "error":
                raise error_from_json(fields)
        return frame.raw if self.started and frame.raw.startswith(b":") else b""


class StreamReader(ABC):
    """Converts a backend's frames to neutral events. An error event from the backend is raised."""

    usage: Usage | None = None
    """The latest usage that the backend reported."""
    reads_bare_json = False
    """JSON between the events is passed to `read` too."""

    def __init__(self, model: str) -> None:
        self.model = model
        """The requested model, for a backend that does not name one."""
        self.started = False

    @abstractmethod
    def read(self, frame: Frame) -> Iterable[Event]: ...

    def end(self) -> Iterable[Event]:
        """For a protocol that may end without a marker: the `Finish`, if the answer was complete."""
        return ()

    def start(self, id: str | None = None, model: str | None = None) -> list[Event]:
        """The `Start` event on the first call, and an empty list on later ones."""
        if self.started:
            return []
        self.started = True
        prompt_usage = self.usage and msgspec.structs.replace(self.usage, output=None, reasoning=None)
        return [Start(id or new_id(), model or self.model, prompt_usage)]


class TranslatedStream(StreamCodec):
    def __init__(self, framer: Framer, reader: StreamReader, writer: StreamWriter) -> None:
        super().__init__(framer)
        self._reader = reader
        self._writer = writer
        self.first_call_only = False
        """The client allows one tool call, and the backend could not be told so."""
        self.tool_names: dict[str, str] = {}
        """Maps each shortened tool name back to the client's name."""
        self.cutter: StopCutter | None = None
        self._unsent = b""
        """The output for the current frame so far. If the rest fails, it is sent before the error."""

    def handle(self, frame: Frame) -> bytes:
        try:
            return self._write(self._reader.read(frame))
        finally:  # The frame that reports a failure may also hold the usage.
            if self._reader.usage:
                self.report_usage(self._reader.usage)

    def handle_end(self) -> bytes:
        return self._write(self._reader.end())

    def write_error(self, error: GatewayError) -> bytes:
        return self._unsent + self._writer.write_error(error)

    def _handle_no_data(self, frame: Frame) -> bytes:
        if self._reader.reads_bare_json and frame.raw.startswith((b"{", b"[")):
            return self.handle(Frame(frame.raw))
        return super()._handle_no_data(frame)

    def _write(self, events: Iterable[Event]) -> bytes:
        for event in events if self.cutter is None else self.cutter.cut(events):
            if type(event) is TextDelta or type(event) is ReasoningDelta:
                self.count_output(output_size(event.text))
            elif isinstance(event, (ToolCallStart, ToolCallDelta)):
                if isinstance(event, ToolCallStart):
                    self.count_output(output_size(event.name) or 1)
                    event.name = self.tool_names.get(event.name, event.name)
                else:
                    self.count_output(output_size(event.arguments))
                if event.index and self.first_call_only:
                    continue
            elif isinstance(event, ReasoningSignature):
                self.started = True
                self.count_output(len(event.signature.value) if event.redacted else 0)
            elif isinstance(event, Start):
                self.model = event.model
            self._unsent += self._writer.write(event)
            self.finished = isinstance(event, Finish)
        output, self._unsent = self._unsent, b""
        return output
