"""Streams a plain answer to the client, for a model that cannot stream it."""

from collections.abc import Callable, Iterable

import msgspec

from gateway.core.chat import Answer
from gateway.core.events import Event
from gateway.protocols.answers import events_of
from gateway.protocols.buffers import BufferLimit
from gateway.protocols.errors import error_from_json
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json
from gateway.wire.frames import Frame


class WholeBodyFramer:
    def __init__(self) -> None:
        self._body = bytearray()
        self._limit = BufferLimit()

    def feed(self, data: bytes) -> list[Frame]:
        self._limit.reserve(len(data))
        self._body += data
        return []

    def close(self) -> list[Frame]:
        return [Frame(bytes(self._body))]


class PlainAnswerReader(StreamReader):
    def __init__(self, read_answer: Callable[[Json, str], Answer], model: str) -> None:
        super().__init__(model)
        self._read_answer = read_answer

    def read(self, frame: Frame) -> Iterable[Event]:
        value = msgspec.json.decode(frame.data, type=Json)
        if value.get("error"):
            raise error_from_json(value)
        answer = self._read_answer(value, self.model)
        self.usage = answer.usage
        return events_of(answer)
