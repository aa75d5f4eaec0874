"""A backend's stream on its way to the client: bytes in, bytes out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import msgspec

from gateway.core.errors import GatewayError, bad_backend_response
from gateway.core.events import Event, Finish, ReasoningDelta, Start, TextDelta, ToolCallDelta, ToolCallStart
from gateway.core.usage import Usage
from gateway.protocols.errors import MALFORMED, error_from_json, malformed_answer
from gateway.protocols.request import StreamWriter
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
        self.usage: Usage | None = None
        self.pieces = 0
        self.characters = 0
        """With `pieces`, how much output has passed, for a stream that ends without usage."""

    def feed(self, data: bytes | None) -> bytes:
        """None is the backend's clean end. `close` sends that."""
        if self.finished:
            return b""
        output = []
        try:
            for frame in self._framer.close() if data is None else self._framer.feed(data):
                if frame.data:
                    output.append(self.handle(frame))
                    if self.finished:
                        break  # Before the framer reads on, since damage after the end is no failure.
                elif frame.raw[:1] == b":" and self.started:
                    output.append(frame.raw)
                elif frame.raw[:1] == b"{":
                    _raise_plain_error(frame.raw)
            if data is None and not self.finished:
                output.append(self.handle_end())
        except GatewayError as error:
            self.error = error.with_traceback(None)
        except MALFORMED as error:
            self.error = None if data is None else malformed_answer(error)  # A last event may be cut off.
        return b"".join(output)

    def close(self) -> bytes:
        """The backend ended its answer cleanly, which does not prove that it had finished."""
        output = self.feed(None)
        if not self.finished and self.error is None:
            self.error = bad_backend_response("the stream ended before it had finished")
        return output

    def count_output(self, characters: int) -> None:
        self.started = True
        self.pieces += 1
        self.characters += characters

    @abstractmethod
    def handle(self, frame: Frame) -> bytes:
        """What the client gets for one frame. An error event from the backend is raised."""

    def handle_end(self) -> bytes:
        """For a protocol that may end with no marker: set `finished` if the answer was whole."""
        return b""

    @abstractmethod
    def write_error(self, error: GatewayError) -> bytes:
        """The event that ends a broken stream, in the client's dialect."""


def _raise_plain_error(block: bytes) -> None:
    """Some backends answer a request for a stream with a 200 and an error that is no event."""
    try:
        fields = msgspec.json.decode(block)
    except MALFORMED:
        return
    if fields.get("error") or fields.get("object") == "error":
        raise error_from_json(fields)


class StreamReader(ABC):
    """A backend's frames in, neutral events out. An error event from the backend is raised."""

    @abstractmethod
    def read(self, frame: Frame) -> Iterable[Event]: ...

    def end(self) -> Iterable[Event]:
        """For a protocol that may end with no marker: the `Finish`, if the answer was whole."""
        return ()


class FirstCallOnly(StreamReader):
    def __init__(self, reader: StreamReader) -> None:
        self._reader = reader

    def read(self, frame: Frame) -> Iterable[Event]:
        events = self._reader.read(frame)
        return [
            event
            for event in events
            if not (isinstance(event, (ToolCallStart, ToolCallDelta)) and event.index)
        ]

    def end(self) -> Iterable[Event]:
        return self._reader.end()


class TranslatedStream(StreamCodec):
    def __init__(self, framer: Framer, reader: StreamReader, writer: StreamWriter) -> None:
        super().__init__(framer)
        self._reader = reader
        self._writer = writer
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
                if not event.text:
                    continue
                self.count_output(len(event.text))
            elif isinstance(event, ToolCallDelta):
                self.count_output(len(event.arguments))
            elif isinstance(event, Start):
                self.model, self.usage = event.model, event.usage
            elif isinstance(event, Finish):
                self.usage = event.usage or self.usage
            else:
                self.started = True
            self._unsent += self._writer.write(event)
            self.finished = isinstance(event, Finish)
        output, self._unsent = self._unsent, b""
        return output
