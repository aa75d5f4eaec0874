"""Reads a backend's plain or streamed chat completion into the neutral form."""

from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.chat import Answer, FinishReason, Reasoning, Text, ToolCall
from gateway.core.errors import bad_backend_response
from gateway.core.events import (
    Event,
    Finish,
    ReasoningDelta,
    ReasoningSignature,
    TextDelta,
)
from gateway.protocols.errors import error_from_json
from gateway.protocols.finish_reasons import read_finish
from gateway.protocols.openai.call_reader import Call, StreamedCalls, read_call
from gateway.protocols.openai.content_chunks import read_chunks
from gateway.protocols.openai.reasoning_details import ReasoningDetails
from gateway.protocols.openai.usage import find_usage
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json, is_cut_off, new_id
from gateway.wire.frames import Frame


class _Message(Struct, gc=False):
    content: str | list[Any] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: Any = None
    tool_calls: list[Call] | None = None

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
    calls = [read_call(call, model) for call in message.tool_calls or ()]
    return Answer(
        id=completion.id or new_id("chatcmpl-"),
        model=completion.model or model,
        parts=[*parts, *calls],
        finish=_finish(finish, calls[-1].arguments if calls else None, bool(message.refusal)),
        stop_sequence=choice.stop_sequence(),
        usage=usage,
    )


def _finish(finish: FinishReason, last_arguments: str | None, refused: bool) -> FinishReason:
    """Correct the stated reason by what the answer holds.

    A forced call ends in `stop`, and some engines say `tool_calls` of a call that the maximum cut off.
    """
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
        self._calls = StreamedCalls(model)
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
