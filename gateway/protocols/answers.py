"""Helpers that the answer readers of several backends share."""

from collections.abc import Iterable, Iterator
from typing import Annotated, TypeAlias

from msgspec import Meta

from gateway.core.chat import Answer, Reasoning, Text, ToolCall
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

ReportedTokens: TypeAlias = Annotated[int, Meta(ge=0, lt=2**40)]
"""A token count whose range msgspec checks while decoding."""

MAX_CALLS = 1024


class CallBlocks:
    """Tracks open tool calls, and maps the backend's block indexes to the events' call indexes."""

    def __init__(self) -> None:
        self._count = 0
        self._open: dict[int, ToolCallDelta] = {}
        """Each call's initial arguments, which are sent at its end only if no deltas came."""

    def __contains__(self, block: int) -> bool:
        return block in self._open

    def start(self, block: int, call: ToolCall) -> list[Event]:
        if len(self._open) >= MAX_CALLS:
            raise bad_backend_response(f"more than {MAX_CALLS} tool calls are open at once")
        index, self._count = self._count, self._count + 1
        self._open[block] = ToolCallDelta(index, call.arguments)
        return [ToolCallStart(index, call.id, call.name)]

    def add(self, block: int, piece: str) -> list[Event]:
        call = self._open[block]
        call.arguments = ""
        return [ToolCallDelta(call.index, piece)]

    def stop(self, block: int) -> list[Event]:
        call = self._open.pop(block, None)
        return [call] if call and call.arguments else []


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
