"""Reads a backend's plain or streamed chat completion into the neutral form."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.chat import Answer, FinishReason, Reasoning, Signature, Text, ToolCall
from gateway.core.errors import bad_backend_response
from gateway.core.events import (
    Event,
    Finish,
    ReasoningDelta,
    ReasoningSignature,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)
from gateway.protocols.answers import MAX_CALLS
from gateway.protocols.buffers import BufferLimit, TextBuffer
from gateway.protocols.errors import error_from_json
from gateway.protocols.finish_reasons import read_finish
from gateway.protocols.openai.content_chunks import read_chunks
from gateway.protocols.openai.reasoning_details import ReasoningDetails
from gateway.protocols.openai.usage import find_usage
from gateway.protocols.signatures import model_signature
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json, is_cut_off, new_id, object_text, parse_object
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
    extra_content: Any = None
    """Google's, with the call's thought signature."""

    def signature(self, model: str) -> Signature | None:
        return model_signature("chat", model, self.extra_content) if self.extra_content else None


class _Message(Struct, gc=False):
    content: str | list[Any] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: Any = None
    tool_calls: list[_Call] | None = None

    def texts(self) -> tuple[str | None, str | None]:
        """Its reasoning and its text."""
        if isinstance(self.content, list):
            return read_chunks(self.content)
        return self.reasoning or self.reasoning_content, self.content or self.refusal


class _Choice(Struct, gc=False):
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None
    stop_reason: Any = None
    matched_stop: Any = None
    usage: Any = None

    def stop_sequence(self) -> str | None:
        """The stop string that matched. vLLM and SGLang name the field differently, and may give an id."""
        matched = self.stop_reason or self.matched_stop
        return matched if isinstance(matched, str) else None


class _Completion(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    choices: list[_Choice] | None = None
    service_tier: Any = None
    usage: Any = None
    error: Any = None
    x_groq: Any = None


_decode_chunk = msgspec.json.Decoder(_Completion).decode


def read_answer(answer: Json, model: str) -> Answer:
    completion = msgspec.convert(answer, _Completion)
    if not completion.choices:
        raise bad_backend_response("it has no choices")
    choice, usage = completion.choices[0], find_usage(completion)
    finish = read_finish(choice.finish_reason, usage)
    if choice.message is None and finish != "content_filter":
        raise bad_backend_response("its choice has no message")
    message, details = choice.message or _Message(), ReasoningDetails(model)
    details.add(message.reasoning_details)
    reasoning, text = message.texts()
    parts: list[Text | Reasoning | ToolCall] = []
    if reasoning or details.is_signed:
        parts.append(Reasoning(reasoning or "", details.take() if details.is_signed else None))
    if text:
        parts.append(Text(text))
    calls = [_read_call(call, model) for call in message.tool_calls or ()]
    return Answer(
        id=completion.id or new_id("chatcmpl-"),
        model=completion.model or model,
        parts=[*parts, *calls],
        finish=_finish(finish, calls[-1].arguments if calls else None, bool(message.refusal)),
        stop_sequence=choice.stop_sequence(),
        usage=usage,
    )


def _read_call(call: _Call, model: str) -> ToolCall:
    if call.function is None or not call.function.name:
        raise bad_backend_response("a tool call has no name")
    arguments = call.function.argument_text() or "{}"
    half = arguments[: len(arguments) // 2]
    if arguments == half * 2 and parse_object(half) is not None:
        arguments = half
    return ToolCall(call.id or new_id("call_"), call.function.name, arguments, call.signature(model))


def _finish(finish: FinishReason, last_arguments: str | None, refused: bool) -> FinishReason:
    """What was answered counts for more than the reason: a forced call ends in `stop`, and some engines say
    `tool_calls` of a call that the maximum cut off."""
    if finish != "stop" or refused:
        return "length" if finish == "length" else "content_filter"
    if last_arguments is None:
        return "stop"
    return "length" if is_cut_off(last_arguments) else "tool_calls"


class ChunkReader(StreamReader):
    """Usage follows the finish reason, so `Finish` waits for the end of the stream."""

    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._refused = False
        self._calls = _StreamedCalls(model)
        self._details = ReasoningDetails(model)
        self._last: _Choice | None = None

    def read(self, frame: Frame) -> Iterable[Event]:
        if frame.data.strip() == b"[DONE]":
            if not self.started:
                raise bad_backend_response("the stream ended without an answer")
            self._last = self._last or _Choice()  # Some servers give no finish reason.
            return self.end()
        chunk = _decode_chunk(frame.data)
        if chunk.error or frame.event == "error":
            raise error_from_json(msgspec.json.decode(frame.data))
        if chunk.usage or chunk.x_groq or (chunk.choices and chunk.choices[0].usage):
            self.usage = find_usage(chunk) or self.usage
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
        stated = read_finish(self._last.finish_reason, self.usage)
        reason = _finish(stated, self._calls.last_arguments(), self._refused)
        rest = self._calls.close() if reason == "tool_calls" else []
        if self._details.is_signed:
            rest.append(ReasoningSignature(self._details.take()))
        return [*rest, Finish(reason, self._last.stop_sequence(), self.usage)]

    def _read_delta(self, delta: _Message, events: list[Event]) -> None:
        reasoning, text = delta.texts()
        if reasoning:
            events.append(ReasoningDelta(reasoning))
        if delta.reasoning_details:
            self._details.add(delta.reasoning_details)
        if self._details.is_signed and (text or delta.tool_calls) and not self._calls:
            events.append(ReasoningSignature(self._details.take()))
        if text:
            self._refused |= bool(delta.refusal)
            events.append(TextDelta(text))
        for piece in delta.tool_calls or ():
            self._calls.read(piece, events)


class _OpenCall(Struct, gc=False):
    id: str | None
    arguments: TextBuffer
    index: int | None = None
    """Its position among the calls. It is assigned once the call's name is known."""
    has_arguments: bool = False

    def is_repeated_by(self, piece: str) -> bool:
        """Some servers send the whole arguments once more. Others begin with an empty object."""
        if not (piece.startswith("{") and (whole := parse_object(piece)) is not None):
            return False
        return whole == (parse_object(self.arguments.text()) if self.has_arguments else {})


class _StreamedCalls:
    """Assigns deltas to calls. Servers may omit `index` or `id`, or give every call the index 0."""

    def __init__(self, model: str) -> None:
        self._model = model
        self._limit = BufferLimit()
        self._calls: list[_OpenCall] = []
        self._by_index: dict[int, _OpenCall] = {}
        self._named = 0

    def __bool__(self) -> bool:
        return bool(self._calls)

    def last_arguments(self) -> str | None:
        return self._calls[-1].arguments.text() if self._calls else None

    def read(self, piece: _Call, events: list[Event]) -> None:
        function = piece.function or _Function()
        call = self._find(piece, bool(function.name)) or self._open(piece)
        if call.index is None and function.name:
            call.index, call.id = self._named, call.id or piece.id
            self._named += 1
            signature = piece.signature(self._model)
            events.append(ToolCallStart(call.index, call.id or new_id("call_"), function.name, signature))
        if (arguments := function.argument_text()) and not call.is_repeated_by(arguments):
            if call.index is None:
                raise bad_backend_response("a tool call has no name")
            call.has_arguments = True
            call.arguments.add(arguments)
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
        call = _OpenCall(piece.id, TextBuffer(self._limit))
        self._calls.append(call)
        if piece.index is not None:
            self._by_index[piece.index] = call
        return call
