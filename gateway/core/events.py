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
    """The prompt's usage, if the backend reports it this early."""


class TextDelta(Struct, gc=False):
    text: str


class ReasoningDelta(Struct, gc=False):
    text: str


class ReasoningSignature(Struct, gc=False):
    """Ends the current reasoning block with its signature. If `redacted`, it is a block of its own."""

    signature: Signature
    redacted: bool = False


class ToolCallStart(Struct, gc=False):
    index: int
    """The call's position among the stream's tool calls, from 0."""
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
    Start | TextDelta | ReasoningDelta | ReasoningSignature | ToolCallStart | ToolCallDelta | Finish
)
