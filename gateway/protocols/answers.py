"""For readers of a backend's answers."""

from collections.abc import Iterable
from typing import Annotated, TypeAlias

from msgspec import Meta

from gateway.core.chat import Answer, Reasoning, Text, ToolCall
from gateway.core.errors import bad_backend_response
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

Count: TypeAlias = Annotated[int, Meta(ge=0, lt=2**40)]
"""A number of tokens, as a decoder checks it."""


def answer_from(events: Iterable[Event]) -> Answer:
    """The answer that a whole stream adds up to, so that one reader serves both kinds of request."""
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
            case ReasoningSigned() if unsigned and not event.redacted:
                unsigned.signature = event.signature
            case ReasoningSigned():
                parts.append(Reasoning("", event.signature, event.redacted))
            case ToolCallStart():
                calls[event.index] = ToolCall(event.id, event.name, "", event.signature)
                parts.append(calls[event.index])
            case ToolCallDelta():
                calls[event.index].arguments += event.arguments
            case Finish():
                return Answer(
                    id=id,
                    model=model,
                    parts=parts,
                    finish=event.reason,
                    stop_sequence=event.stop_sequence,
                    usage=event.usage,
                )
    raise bad_backend_response("it holds no finished answer")
