"""Helpers that the answer readers of several backends share."""

from collections.abc import Iterable, Iterator
from typing import Annotated, TypeAlias

from msgspec import Meta

from gateway.core.chat import Answer, FinishReason, Reasoning, Text, ToolCall
from gateway.core.errors import bad_backend_response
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
from gateway.protocols.buffers import BufferLimit, TextBuffer
from gateway.protocols.values import is_cut_off, parse_object

ReportedTokens: TypeAlias = Annotated[int, Meta(ge=0, lt=2**40)]
"""A token count whose range msgspec checks while decoding."""

MAX_CALLS = 1024


class StreamedArguments:
    """The arguments of one tool call, as far as they have arrived."""

    def __init__(self, limit: BufferLimit) -> None:
        self._buffer = TextBuffer(limit)
        self.is_empty = True

    def text(self) -> str:
        return self._buffer.text()

    def add(self, piece: str) -> bool:
        """False for a piece that adds nothing. Some servers restate the whole, and others begin with `{}`."""
        whole = parse_object(piece) if piece.startswith("{") else None
        if whole is not None and whole == ({} if self.is_empty else parse_object(self.text())):
            return False
        self._buffer.add(piece)
        self.is_empty = False
        return True


def stated_once(arguments: str) -> str:
    """Some servers send a call's arguments twice, back to back."""
    half = arguments[: len(arguments) // 2]
    return half if arguments == half * 2 and parse_object(half) is not None else arguments


class CallBlocks:
    """Tracks open tool calls, and maps the backend's block indexes to the events' call indexes."""

    def __init__(self) -> None:
        self._count = 0
        self._limit = BufferLimit()
        self._open: dict[int, tuple[ToolCallDelta, StreamedArguments]] = {}
        """Each call's initial arguments, which are sent at its end only if no deltas came, and its deltas."""
        self._last = StreamedArguments(self._limit)

    def __contains__(self, block: int) -> bool:
        return block in self._open

    def start(self, block: int, call: ToolCall) -> list[Event]:
        if len(self._open) >= MAX_CALLS:
            raise bad_backend_response(f"more than {MAX_CALLS} tool calls are open at once")
        index, self._count = self._count, self._count + 1
        self._last = StreamedArguments(self._limit)
        self._open[block] = ToolCallDelta(index, call.arguments), self._last
        return [ToolCallStart(index, call.id, call.name)]

    def add(self, block: int, piece: str) -> list[Event]:
        initial, streamed = self._open[block]
        return [ToolCallDelta(initial.index, piece)] if streamed.add(piece) else []

    def stop(self, block: int) -> list[Event]:
        if block not in self._open:
            return []
        initial, streamed = self._open.pop(block)
        return [initial] if streamed.is_empty else []

    def finish(self, stated: FinishReason) -> FinishReason:
        """Some servers state an ordinary end for a call that the maximum cut off."""
        return "length" if stated in ("stop", "tool_calls") and is_cut_off(self._last.text()) else stated


def events_of(answer: Answer) -> Iterator[Event]:
    """The stream that `answer_from` would collect into this answer."""
    yield Start(answer.id, answer.model)
    calls = 0
    for part in answer.parts:
        if isinstance(part, ToolCall):
            yield ToolCallStart(calls, part.id, part.name, part.signature)
            yield ToolCallDelta(calls, part.arguments)
            calls += 1
        elif part.text:
            yield TextDelta(part.text) if isinstance(part, Text) else ReasoningDelta(part.text)
        if isinstance(part, Reasoning) and part.signature:
            yield ReasoningSignature(part.signature, part.redacted)
    yield Finish(answer.finish, answer.stop_sequence, answer.usage)


def answer_from(events: Iterable[Event]) -> Answer:
    """Collect a stream's events into an answer, so that one reader serves plain requests too."""
    id = model = ""
    parts: list[Text | Reasoning | ToolCall] = []
    calls: dict[int, ToolCall] = {}
    for event in events:
        last = parts[-1] if parts else None
        unsigned = last if isinstance(last, Reasoning) and last.signature is None else None
        match event:
            case Start():
                id, model = event.id, event.model
            case TextDelta() if isinstance(last, Text):
                last.text += event.text
            case TextDelta():
                parts.append(Text(event.text))
            case ReasoningDelta() if unsigned:
                unsigned.text += event.text
            case ReasoningDelta():
                parts.append(Reasoning(event.text))
            case ReasoningSignature() if unsigned and not event.redacted:
                unsigned.signature = event.signature
            case ReasoningSignature():
                parts.append(Reasoning("", event.signature, event.redacted))
            case ToolCallStart():
                calls[event.index] = ToolCall(event.id, event.name, "", event.signature)
                parts.append(calls[event.index])
            case ToolCallDelta():
                calls[event.index].arguments += event.arguments
            case Finish():
                return Answer(id, model, parts, event.reason, event.stop_sequence, event.usage)
    raise bad_backend_response("it holds no finished answer")
