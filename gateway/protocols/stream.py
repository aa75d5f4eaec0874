"""A backend's stream on its way to the client: bytes in, bytes out.

A framer cuts the bytes into frames, and the codec relays or translates each one. Meanwhile it notes the
model, the usage, and how much output has passed, so that a stream can be charged however it ends.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import msgspec

from gateway.core.errors import GatewayError, bad_backend_response
from gateway.core.events import (
    Event,
    Finish,
    ReasoningDelta,
    ReasoningSigned,
    Start,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)
from gateway.core.usage import Usage
from gateway.protocols.errors import MALFORMED, error_from_json, malformed_answer
from gateway.protocols.output_size import SIZE_PER_TOKEN, output_size
from gateway.protocols.request import StreamWriter
from gateway.protocols.values import parse_object
from gateway.wire.frames import Frame, Framer


class StreamCodec(ABC):
    """Neither `feed` nor `close` raises: they return what came before a failure, and set `error`."""

    def __init__(self, framer: Framer) -> None:
        self._framer = framer
        self.started = False
        """There has been content. What comes before it can be dropped for a retry."""
        self.finished = False
        self.error: GatewayError | None = None
        self.model: str | None = None
        self.pieces = 0
        self.characters = 0
        """The `output_size` of all pieces of output so far."""
        self._reported: Usage | None = None
        self._pieces_when_reported = self._size_when_reported = 0

    @property
    def estimated_output_tokens(self) -> int:
        """At least one for each piece, and at least the backend's last count plus what came after it."""
        pieces, size = self.pieces, self.characters
        since = max(pieces - self._pieces_when_reported, (size - self._size_when_reported) // SIZE_PER_TOKEN)
        reported = self._reported.output if self._reported else None
        return max(pieces, size // SIZE_PER_TOKEN, (reported or 0) + since)

    @property
    def usage(self) -> Usage | None:
        """What the backend last reported. If more output followed, its count of that is an estimate."""
        usage = self._reported
        if usage is None or usage.output is None or self.pieces == self._pieces_when_reported:
            return usage
        return msgspec.structs.replace(usage, output=self.estimated_output_tokens, estimated=True)

    def feed(self, data: bytes) -> bytes:
        """What the client gets for one read from the backend."""
        if self.finished:
            return b""
        output = []
        try:
            for frame in self._framer.feed(data):
                output.append(self.handle(frame) if frame.data else self._handle_no_data(frame))
                if self.finished:
                    break  # Before the framer reads on, since damage after the end is no failure.
        except GatewayError as error:
            self.error = error.with_traceback(None)
        except MALFORMED as error:
            self.error = malformed_answer(error)
        return b"".join(output)

    def close(self) -> bytes:
        """The backend ended its answer cleanly, which does not prove that it had finished."""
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
        """Count one piece of output, given its `output_size`."""
        if size > 0:
            self.started = True
            self.pieces += 1
            self.characters += size

    def report_usage(self, usage: Usage | None) -> None:
        """Note the backend's usage. It covers the output so far, unless its count of that is a mere 0."""
        if usage is not None and usage is not self._reported:
            self._reported = usage
            if usage.output:
                self._pieces_when_reported, self._size_when_reported = self.pieces, self.characters

    @abstractmethod
    def handle(self, frame: Frame) -> bytes:
        """What the client gets for one frame. An error event from the backend is raised."""

    def handle_end(self) -> bytes:
        """For a protocol that may end with no marker: set `finished` if the answer was complete."""
        return b""

    @abstractmethod
    def write_error(self, error: GatewayError) -> bytes:
        """The event that ends a broken stream, in the client's format."""

    def _handle_no_data(self, frame: Frame) -> bytes:
        """Comments pass once content has. Some backends send a 200 with a JSON error in place of events."""
        if frame.raw.startswith(b"{"):
            fields = parse_object(frame.raw) or {}
            if fields.get("error") or fields.get("object") == "error":
                raise error_from_json(fields)
        return frame.raw if self.started and frame.raw.startswith(b":") else b""


class StreamReader(ABC):
    """A backend's frames in, neutral events out. An error event from the backend is raised."""

    usage: Usage | None = None
    """The latest that the backend reported."""

    @abstractmethod
    def read(self, frame: Frame) -> Iterable[Event]: ...

    def end(self) -> Iterable[Event]:
        """For a protocol that may end with no marker: the `Finish`, if the answer was complete."""
        return ()


class TranslatedStream(StreamCodec):
    def __init__(self, framer: Framer, reader: StreamReader, writer: StreamWriter) -> None:
        super().__init__(framer)
        self._reader = reader
        self._writer = writer
        self.first_call_only = False
        """The client allows one tool call, and the backend could not be told so."""
        self.tool_names: dict[str, str] = {}
        """The client's names, by the shortened ones that the backend knows."""
        self._unsent = b""
        """What is written of the current frame. If the rest of it fails, this goes before the error."""

    def handle(self, frame: Frame) -> bytes:
        return self._write(self._reader.read(frame))

    def handle_end(self) -> bytes:
        return self._write(self._reader.end())

    def write_error(self, error: GatewayError) -> bytes:
        return self._unsent + self._writer.write_error(error)

    def _write(self, events: Iterable[Event]) -> bytes:
        for event in events:
            if isinstance(event, (TextDelta, ReasoningDelta)):
                self.count_output(output_size(event.text))
            elif isinstance(event, (ToolCallStart, ToolCallDelta)):
                if isinstance(event, ToolCallStart):
                    self.count_output(output_size(event.name) or 1)
                    event.name = self.tool_names.get(event.name, event.name)
                else:
                    self.count_output(output_size(event.arguments))
                if event.index and self.first_call_only:
                    continue
            elif isinstance(event, ReasoningSigned):
                self.started = True
                self.count_output(len(event.signature.value) if event.redacted else 0)
            elif isinstance(event, Start):
                self.model = event.model
            self._unsent += self._writer.write(event)
            self.finished = isinstance(event, Finish)
        if self._reader.usage:
            self.report_usage(self._reader.usage)
        output, self._unsent = self._unsent, b""
        return output
