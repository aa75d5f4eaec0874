"""Ollama's answers as neutral events. A plain answer has the shape of one line of a stream."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.chat import Answer, FinishReason
from gateway.core.events import Event, Finish, ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart
from gateway.core.usage import Usage
from gateway.protocols.answers import ReportedTokens, answer_from
from gateway.protocols.errors import error_from_json
from gateway.protocols.finish_reasons import read_finish
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json, new_id, object_text
from gateway.wire.frames import Frame


class _Function(Struct, gc=False):
    name: str
    arguments: Json | None = None


class _Call(Struct, gc=False):
    function: _Function
    id: str | None = None


class _Message(Struct, gc=False):
    content: str | None = None
    thinking: str | None = None
    tool_calls: list[_Call] | None = None


class Line(Struct, gc=False):
    """One line of an answer from `/api/chat` or `/api/generate`."""

    model: str | None = None
    message: _Message | None = None
    response: str = ""
    done: bool = False
    done_reason: str | None = None
    prompt_eval_count: ReportedTokens | None = None
    eval_count: ReportedTokens = 0
    error: Any = None

    def finish(self) -> FinishReason:
        return read_finish(self.done_reason, self.usage())

    def usage(self) -> Usage:
        return Usage(self.prompt_eval_count, self.eval_count)


_decode = msgspec.json.Decoder(Line).decode


def read_line(data: bytes) -> Line:
    line = _decode(data)
    if line.error:
        raise error_from_json({"error": line.error})
    return line


def read_answer(answer: Json, model: str) -> Answer:
    return answer_from(OllamaReader(model).read_line(msgspec.convert(answer, Line)))


class OllamaReader(StreamReader):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._calls = 0

    def read(self, frame: Frame) -> list[Event]:
        return self.read_line(read_line(frame.data))

    def read_line(self, line: Line) -> list[Event]:
        events = self.start(model=line.model)
        if message := line.message:
            if message.thinking:
                events.append(ReasoningDelta(message.thinking))
            if message.content:
                events.append(TextDelta(message.content))
            for call in message.tool_calls or ():
                arguments = object_text(call.function.arguments)
                events.append(ToolCallStart(self._calls, call.id or new_id("call_"), call.function.name))
                events.append(ToolCallDelta(self._calls, arguments))
                self._calls += 1
        if line.done:
            self.usage = line.usage()
            finish = "tool_calls" if self._calls and line.finish() == "stop" else line.finish()
            events.append(Finish(finish, None, self.usage))
        return events
