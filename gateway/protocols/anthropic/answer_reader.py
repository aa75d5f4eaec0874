"""Reads an Anthropic backend's plain or streamed answer into the neutral form."""

from collections.abc import Iterable
from typing import Any

import msgspec

from gateway.core.chat import Answer, FinishReason, Reasoning, Signature, Text, ToolCall
from gateway.core.errors import bad_backend_response
from gateway.core.events import Event, Finish, ReasoningDelta, ReasoningSignature, TextDelta
from gateway.core.usage import Usage
from gateway.protocols.answers import CallBlocks
from gateway.protocols.anthropic.events import Delta, StreamEvent, read_event
from gateway.protocols.anthropic.usage import StreamUsage, read_usage
from gateway.protocols.errors import second_message_start
from gateway.protocols.finish_reasons import read_finish
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json, object_text
from gateway.wire.frames import Frame


class _Block(msgspec.Struct, gc=False):
    type: str
    text: str = ""
    thinking: str = ""
    signature: str | None = None
    data: str = ""
    id: str = ""
    name: str = ""
    input: Any = None


class _MessageStart(msgspec.Struct, kw_only=True):
    id: str = ""
    model: str | None = None
    usage: Any = None


class _Message(_MessageStart, kw_only=True):
    content: list[Json]
    stop_reason: str | None = None
    stop_sequence: str | None = None


def read_answer(answer: Json, model: str) -> Answer:
    message = msgspec.convert(answer, _Message)
    parts = [part for part in map(_read_block, message.content) if part is not None]
    usage = read_usage(message.usage)
    finish = read_stop_reason(message.stop_reason, usage)
    return Answer(message.id, message.model or model, parts, finish, message.stop_sequence, usage)


def read_stop_reason(reason: str | None, usage: Usage | None = None) -> FinishReason:
    return "tool_calls" if reason == "tool_use" else read_finish(reason, usage)


def _read_block(value: Json) -> Text | Reasoning | ToolCall | None:
    """None for a kind of block that has no neutral form, such as the steps of a server tool."""
    if value["type"] not in ("text", "thinking", "redacted_thinking", "tool_use"):
        return None
    block = msgspec.convert(value, _Block)
    if block.type == "text":
        return Text(block.text)
    if block.type == "tool_use":
        return ToolCall(block.id, block.name, object_text(block.input))
    if block.type == "thinking":
        return Reasoning(block.thinking, Signature("anthropic", block.signature) if block.signature else None)
    return Reasoning("", Signature("anthropic", block.data), redacted=True)


class MessagesReader(StreamReader):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._counts = StreamUsage()
        self._stop = Delta()
        self._calls = CallBlocks()
        self._signature = ""

    def read(self, frame: Frame) -> Iterable[Event]:
        event = read_event(frame)
        if not self.started:
            return self._read_first(event)
        match event.type:
            case "message_start":
                raise second_message_start()
            case "content_block_delta":
                return self._read_delta(event.index, event.delta)
            case "content_block_start":
                return self._start_block(event.index, _read_block(event.content_block))
            case "content_block_stop":
                return self._stop_block(event.index)
            case "message_delta":
                self.usage = self._counts.update(event.usage) if event.usage else self.usage
                self._stop = event.delta if event.delta.stop_reason else self._stop
            case "message_stop":
                reason = self._calls.finish(read_stop_reason(self._stop.stop_reason))
                return (Finish(reason, self._stop.stop_sequence, self.usage),)
        return ()

    def _read_first(self, event: StreamEvent) -> Iterable[Event]:
        if event.type == "message_start":
            message = msgspec.convert(event.message, _MessageStart)
            self.usage = self._counts.open(message.usage)
            return self.start(message.id, message.model)
        if event.type.startswith(("content_block_", "message_")):
            raise bad_backend_response("the stream did not begin with message_start")
        return ()

    def _read_delta(self, index: int, delta: Delta) -> Iterable[Event]:
        if delta.text:
            return (TextDelta(delta.text),)
        if delta.thinking:
            return (ReasoningDelta(delta.thinking),)
        if delta.partial_json and index in self._calls:
            return self._calls.add(index, delta.partial_json)
        self._signature = delta.signature or self._signature
        return ()

    def _start_block(self, index: int, part: Text | Reasoning | ToolCall | None) -> Iterable[Event]:
        if isinstance(part, ToolCall):
            return self._calls.start(index, part)
        if isinstance(part, Reasoning):
            if part.redacted and part.signature:
                return (ReasoningSignature(part.signature, redacted=True),)
            self._signature = part.signature.value if part.signature else ""
            return (ReasoningDelta(part.text),) if part.text else ()
        return (TextDelta(part.text),) if part and part.text else ()

    def _stop_block(self, index: int) -> Iterable[Event]:
        if index in self._calls:
            return self._calls.stop(index)
        signature, self._signature = self._signature, ""
        return (ReasoningSignature(Signature("anthropic", signature)),) if signature else ()
