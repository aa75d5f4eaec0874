"""The neutral form of a streamed answer.

A stream is one Start, any deltas, and one Finish, which comes last and carries the final usage.
"""

from typing import TypeAlias

from msgspec import Struct

from gateway.core.chat import FinishReason, Signature
from gateway.core.usage import Usage


class Start(Struct, gc=False):
    id: str
    model: str
    usage: Usage | None = None
    """The prompt's side of the usage, from backends that tell it this early."""


class TextDelta(Struct, gc=False):
    text: str


class ReasoningDelta(Struct, gc=False):
    text: str


class ReasoningSigned(Struct, gc=False):
    """Closes the reasoning so far with its signature, or is a whole redacted block."""

    signature: Signature
    redacted: bool = False


class ToolCallStart(Struct, gc=False):
    index: int
    """Counts the stream's tool calls from 0."""
    id: str
    name: str
    signature: Signature | None = None


class ToolCallDelta(Struct, gc=False):
    """A piece of a call's arguments. Pieces of different calls may interleave."""

    index: int
    arguments: str


class Finish(Struct, gc=False):
    reason: FinishReason
    stop_sequence: str | None = None
    usage: Usage | None = None


Event: TypeAlias = (
    Start | TextDelta | ReasoningDelta | ReasoningSigned | ToolCallStart | ToolCallDelta | Finish
)
