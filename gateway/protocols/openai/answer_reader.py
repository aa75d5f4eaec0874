"""Reads a backend's plain or streamed chat completion into the neutral form."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.chat import Answer, FinishReason, Reasoning, Text, ToolCall
from gateway.core.errors import bad_backend_response
from gateway.core.events import Event, Finish, ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart
from gateway.protocols.answers import MAX_CALLS
from gateway.protocols.errors import error_from_json
from gateway.protocols.openai.usage import read_usage
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json, new_id, object_text
from gateway.wire.frames import Frame


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: str | Json | None = None

    def argument_text(self) -> str:
        """Some servers send the object itself."""
        if isinstance(self.arguments, dict):
            return object_text(self.arguments)
        return self.arguments or ""


class _Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None


class _Message(Struct, gc=False):
    content: str | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None


class _Choice(Struct, gc=False):
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None
    stop_reason: Any = None
    matched_stop: Any = None

    def stop_sequence(self) -> str | None:
        """The stop string that matched. vLLM and SGLang name the field differently, and may give an id."""
        matched = self.stop_reason or self.matched_stop
        return matched if isinstance(matched, str) else None


class _Completion(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    choices: list[_Choice] | None = None
    usage: Any = None
    error: Any = None


_decode_chunk = msgspec.json.Decoder(_Completion).decode


def read_answer(answer: Json, model: str) -> Answer:
    completion = msgspec.convert(answer, _Completion)
    if not completion.choices:
        raise bad_backend_response("it has no choices")
    choice = completion.choices[0]
    if choice.message is None and choice.finish_reason != "content_filter":
        raise bad_backend_response("its choice has no message")
    message = choice.message or _Message()
    parts: list[Text | Reasoning | ToolCall] = []
    if reasoning := message.reasoning or message.reasoning_content:
        parts.append(Reasoning(reasoning))
    if text := message.content or message.refusal:
        parts.append(Text(text))
    parts += map(_read_call, message.tool_calls or ())
    return Answer(
        id=completion.id or new_id("chatcmpl-"),
        model=completion.model or model,
        parts=parts,
        finish=_finish_reason(choice.finish_reason, bool(message.tool_calls), bool(message.refusal)),
        stop_sequence=choice.stop_sequence(),
        usage=read_usage(completion.usage),
    )


def _read_call(call: _Call) -> ToolCall:
    if call.function is None or not call.function.name:
        raise bad_backend_response("a tool call has no name")
    return ToolCall(call.id or new_id("call_"), call.function.name, call.function.argument_text() or "{}")


def _finish_reason(reason: str | None, called: bool, refused: bool) -> FinishReason:
    if reason in ("abort", "error"):
        raise bad_backend_response(f"the engine gave it up, with the finish reason {reason!r}")
    if reason == "length":
        return "length"
    if reason == "content_filter" or refused:
        return "content_filter"
    # A call that tool_choice forced ends in "stop".
    return "tool_calls" if called else "stop"


class ChunkReader(StreamReader):
    """Usage follows the finish reason, so `Finish` waits for the end of the stream."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._refused = False
        self._calls = _StreamedCalls()
        self._last: _Choice | None = None

    def read(self, frame: Frame) -> Iterable[Event]:
        if frame.data.strip() == b"[DONE]":
            if self._last is None:
                raise bad_backend_response("the stream ended without a finish reason")
            return self.end()
        chunk = _decode_chunk(frame.data)
        if chunk.error or frame.event == "error":
            raise error_from_json(msgspec.json.decode(frame.data))
        if chunk.usage:
            self.usage = read_usage(chunk.usage)
        if not chunk.choices:
            return ()
        choice = chunk.choices[0]
        events = [] if self.started else self.start(chunk.id or new_id("chatcmpl-"), chunk.model)
        if choice.delta:
            self._read_delta(choice.delta, events)
        if choice.finish_reason:
            self._last = choice
        return events

    def end(self) -> Iterable[Event]:
        if self._last is None:
            return ()
        reason = _finish_reason(self._last.finish_reason, bool(self._calls), self._refused)
        rest = self._calls.close() if reason == "tool_calls" else []
        return [*rest, Finish(reason, self._last.stop_sequence(), self.usage)]

    def _read_delta(self, delta: _Message, events: list[Event]) -> None:
        if reasoning := delta.reasoning or delta.reasoning_content:
            events.append(ReasoningDelta(reasoning))
        if delta.content:
            events.append(TextDelta(delta.content))
        if delta.refusal:
            self._refused = True
            events.append(TextDelta(delta.refusal))
        for piece in delta.tool_calls or ():
            self._calls.read(piece, events)


class _OpenCall(Struct, gc=False):
    id: str | None
    index: int | None = None
    """Its position among the calls. It is assigned once the call's name is known."""
    has_arguments: bool = False


class _StreamedCalls:
    """Assigns deltas to calls. Servers may omit `index` or `id`, or give every call the index 0."""

    def __init__(self) -> None:
        self._calls: list[_OpenCall] = []
        self._by_index: dict[int, _OpenCall] = {}
        self._named = 0

    def __bool__(self) -> bool:
        return bool(self._calls)

    def read(self, piece: _Call, events: list[Event]) -> None:
        function = piece.function or _Function()
        call = self._find(piece, bool(function.name)) or self._open(piece)
        if call.index is None and function.name:
            call.index, call.id = self._named, call.id or piece.id
            self._named += 1
            events.append(ToolCallStart(call.index, call.id or new_id("call_"), function.name))
        if arguments := function.argument_text():
            if call.index is None:
                raise bad_backend_response("a tool call has no name")
            call.has_arguments = True
            events.append(ToolCallDelta(call.index, arguments))

    def close(self) -> list[Event]:
        """Give `{}` to each call that received no arguments."""
        if self._named < len(self._calls):
            raise bad_backend_response("a tool call has no name")
        return [ToolCallDelta(call.index or 0, "{}") for call in self._calls if not call.has_arguments]

    def _find(self, piece: _Call, has_name: bool) -> _OpenCall | None:
        if piece.index is not None:
            call = self._by_index.get(piece.index)
            is_another = call and has_name and piece.id and call.id and piece.id != call.id
            return None if is_another else call
        if piece.id:
            return next((call for call in self._calls if call.id == piece.id), None)
        return self._calls[-1] if self._calls and not has_name else None

    def _open(self, piece: _Call) -> _OpenCall:
        if len(self._calls) == MAX_CALLS:
            raise bad_backend_response(f"it has more than {MAX_CALLS} tool calls")
        call = _OpenCall(piece.id)
        self._calls.append(call)
        if piece.index is not None:
            self._by_index[piece.index] = call
        return call
