"""Writes neutral events as a Messages stream."""

from typing import Any

import msgspec
from msgspec.structs import replace

from gateway.core.chat import Reasoning, ToolCall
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
from gateway.core.usage import Usage
from gateway.protocols.anthropic.answer_writer import write_block, write_message, write_stop
from gateway.protocols.anthropic.errors import error_event
from gateway.protocols.anthropic.ids import UNSIGNED, write_signature
from gateway.protocols.anthropic.usage import write_usage
from gateway.protocols.buffers import BufferLimit
from gateway.protocols.request import StreamWriter
from gateway.protocols.values import Json, parse_object
from gateway.wire.sse import sse

_EVENT_OVERHEAD = 100
"""Roughly the memory that a buffered event takes beyond its text."""


class MessagesWriter(StreamWriter):
    """Anthropic's content blocks never overlap, but a backend may interleave the deltas of its calls.

    Events that arrive in the middle of a call's arguments are buffered, and written at the end.
    Calls that arrive one after another are not buffered.
    """

    write_error = staticmethod(error_event)

    def __init__(self, prompt_tokens: int | None) -> None:
        self._prompt_usage = Usage(input=prompt_tokens)
        self._blocks = _Blocks()
        self._arguments: list[str] = []
        """The open call's arguments so far, kept to tell when they are complete."""
        self._buffered: list[list[Event]] = []
        self._buffered_calls: dict[int, list[Event]] = {}
        self._limit = BufferLimit()

    def write(self, event: Event) -> bytes:
        blocks = self._blocks
        if isinstance(event, ToolCallDelta):
            return self._write_arguments(event)
        if isinstance(event, Start):
            return self._start(event)
        if isinstance(event, Finish):
            return self._finish(event)
        if blocks.call is not None:
            if self._buffered or parse_object("".join(self._arguments)) is None:
                self._buffer(event)
                return b""
            self._arguments, self._limit = [], BufferLimit()
        return blocks.write(event)

    def _start(self, start: Start) -> bytes:
        if start.usage and start.usage.input is not None:
            self._prompt_usage = start.usage
        return _event("message_start", message=write_message(start.id, start.model, self._prompt_usage))

    def _finish(self, finish: Finish) -> bytes:
        blocks = self._blocks
        buffered = b"".join(blocks.write(event) for group in self._buffered for event in group)
        usage = finish.usage or Usage()
        if usage.input is None:
            usage = replace(self._prompt_usage, output=usage.output, reasoning=usage.reasoning)
        stop = write_stop(finish.reason, finish.stop_sequence, blocks.has_calls)
        ending = _event("message_delta", delta=stop, usage=write_usage(usage)) + _event("message_stop")
        return buffered + blocks.close() + ending

    def _write_arguments(self, delta: ToolCallDelta) -> bytes:
        if delta.index == self._blocks.call:
            self._limit.reserve(len(delta.arguments) + _EVENT_OVERHEAD)
            self._arguments.append(delta.arguments)
            return self._blocks.write(delta)
        if delta.index in self._buffered_calls:
            self._limit.reserve(len(delta.arguments) + _EVENT_OVERHEAD)
            self._buffered_calls[delta.index].append(delta)
        elif delta.arguments.strip():
            raise bad_backend_response("a tool call's arguments go on after their end")
        return b""

    def _buffer(self, event: Event) -> None:
        self._limit.reserve(len(msgspec.json.encode(event)) + _EVENT_OVERHEAD)
        self._buffered.append([event])
        if isinstance(event, ToolCallStart):
            self._buffered_calls[event.index] = self._buffered[-1]


class _Blocks:
    """Writes events that are already in order, and starts and stops content blocks around them."""

    def __init__(self) -> None:
        self.call: int | None = None
        """The index of the call whose block is open."""
        self.has_calls = False
        self._open: str | None = None
        self._index = -1

    def write(self, event: Event) -> bytes:
        if isinstance(event, TextDelta):
            start = b"" if self._open == "text" else self._start({"type": "text", "text": ""})
            return start + self._delta({"type": "text_delta", "text": event.text})
        if isinstance(event, ReasoningDelta):
            return self._open_thinking() + self._delta({"type": "thinking_delta", "thinking": event.text})
        if isinstance(event, ToolCallDelta):
            return self._delta({"type": "input_json_delta", "partial_json": event.arguments})
        if isinstance(event, ToolCallStart):
            start = self._start(write_block(ToolCall(event.id, event.name, "", event.signature)))
            self.call, self.has_calls = event.index, True
            return start
        assert isinstance(event, ReasoningSignature)
        if event.redacted:
            return self._start(write_block(Reasoning("", event.signature, redacted=True))) + self.close()
        return self._open_thinking() + self.close(write_signature(event.signature))

    def close(self, signature: str = UNSIGNED) -> bytes:
        if self._open is None:
            return b""
        is_thinking = self._open == "thinking"
        self._open = self.call = None
        signed = self._delta({"type": "signature_delta", "signature": signature}) if is_thinking else b""
        return signed + _event("content_block_stop", index=self._index)

    def _open_thinking(self) -> bytes:
        if self._open == "thinking":
            return b""
        return self._start({"type": "thinking", "thinking": "", "signature": ""})

    def _start(self, block: Json) -> bytes:
        stop = self.close()
        self._open = block["type"]
        self._index += 1
        return stop + _event("content_block_start", index=self._index, content_block=block)

    def _delta(self, delta: Json) -> bytes:
        event = {"type": "content_block_delta", "index": self._index, "delta": delta}
        return sse(event, "content_block_delta")


def _event(kind: str, **fields: Any) -> bytes:
    return sse({"type": kind, **fields}, kind)
