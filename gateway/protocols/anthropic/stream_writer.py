"""Neutral events, written as a Messages stream."""

from typing import Any

import msgspec

from gateway.core.chat import Reasoning, ToolCall
from gateway.core.errors import GatewayError, bad_backend_response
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
from gateway.core.usage import Usage
from gateway.protocols.anthropic.answer_writer import write_block, write_message, write_stop
from gateway.protocols.anthropic.errors import error_event
from gateway.protocols.anthropic.ids import UNSIGNED, write_signature
from gateway.protocols.anthropic.usage import write_usage
from gateway.protocols.request import StreamWriter
from gateway.protocols.values import Json, parse_object
from gateway.wire.sse import sse

MAX_HELD = 16 * 2**20
_EVENT_OVERHEAD = 100
"""Roughly the memory that a held event takes beyond its text."""

_DELTA = b'event: content_block_delta\ndata: {"type":"content_block_delta","index":%d,"delta":{%b:%b}}\n\n'
_TEXT = b'"type":"text_delta","text"'
_THINKING = b'"type":"thinking_delta","thinking"'
_SIGNATURE = b'"type":"signature_delta","signature"'
_JSON = b'"type":"input_json_delta","partial_json"'

_encode = msgspec.json.Encoder().encode


class MessagesWriter(StreamWriter):
    """Anthropic's blocks never overlap, while a backend may interleave the pieces of its calls.

    So whatever arrives in the middle of a call's arguments is held, and written in order at the end.
    Calls that come one after another are not held.
    """

    def __init__(self, prompt_tokens: int | None) -> None:
        self._opening = Usage(input=prompt_tokens)
        self._blocks = _Blocks()
        self._arguments: list[str] = []
        """Those of the open call, to tell whether it is complete."""
        self._held: list[list[Event]] = []
        self._held_calls: dict[int, list[Event]] = {}
        self._held_size = 0

    def write(self, event: Event) -> bytes:
        blocks = self._blocks
        if isinstance(event, ToolCallDelta):
            return self._write_arguments(event)
        if isinstance(event, Start):
            return self._start(event)
        if isinstance(event, Finish):
            return self._finish(event)
        if blocks.call is not None:
            if self._held or parse_object("".join(self._arguments)) is None:
                self._hold(event)
                return b""
            self._arguments, self._held_size = [], 0
        return blocks.write(event)

    def write_error(self, error: GatewayError) -> bytes:
        return error_event(error)

    def _start(self, start: Start) -> bytes:
        if start.usage and start.usage.input is not None:
            self._opening = start.usage
        return _event("message_start", message=write_message(start.id, start.model, self._opening))

    def _finish(self, finish: Finish) -> bytes:
        blocks = self._blocks
        held = b"".join(blocks.write(event) for group in self._held for event in group)
        usage = finish.usage or Usage()
        if usage.input is None:
            usage = msgspec.structs.replace(self._opening, output=usage.output, reasoning=usage.reasoning)
        stop = write_stop(finish.reason, finish.stop_sequence, blocks.has_calls)
        ending = _event("message_delta", delta=stop, usage=write_usage(usage)) + _event("message_stop")
        return held + blocks.close() + ending

    def _write_arguments(self, delta: ToolCallDelta) -> bytes:
        if delta.index == self._blocks.call:
            self._reserve(delta.arguments)
            self._arguments.append(delta.arguments)
            return self._blocks.write(delta)
        if delta.index in self._held_calls:
            self._reserve(delta.arguments)
            self._held_calls[delta.index].append(delta)
        elif delta.arguments.strip():
            raise bad_backend_response("a tool call's arguments go on after their end")
        return b""

    def _hold(self, event: Event) -> None:
        self._reserve(_encode(event))
        self._held.append([event])
        if isinstance(event, ToolCallStart):
            self._held_calls[event.index] = self._held[-1]

    def _reserve(self, content: str | bytes) -> None:
        self._held_size += len(content) + _EVENT_OVERHEAD
        if self._held_size > MAX_HELD:
            raise bad_backend_response(f"its unfinished tool calls take more than {MAX_HELD // 2**20} MiB")


class _Blocks:
    """Opens and closes the blocks around content that comes in order."""

    def __init__(self) -> None:
        self.call: int | None = None
        """The index of the call whose block is open."""
        self.has_calls = False
        self._open: str | None = None
        self._index = -1

    def write(self, event: Event) -> bytes:
        if isinstance(event, TextDelta):
            start = b"" if self._open == "text" else self._start({"type": "text", "text": ""})
            return start + self._delta(_TEXT, event.text)
        if isinstance(event, ReasoningDelta):
            return self._think() + self._delta(_THINKING, event.text)
        if isinstance(event, ToolCallDelta):
            return self._delta(_JSON, event.arguments)
        if isinstance(event, ToolCallStart):
            start = self._start(write_block(ToolCall(event.id, event.name, "", event.signature)))
            self.call, self.has_calls = event.index, True
            return start
        assert isinstance(event, ReasoningSigned)
        if event.redacted:
            return self._start(write_block(Reasoning("", event.signature, redacted=True))) + self.close()
        return self._think() + self.close(write_signature(event.signature))

    def close(self, signature: str = UNSIGNED) -> bytes:
        if self._open is None:
            return b""
        seal = self._delta(_SIGNATURE, signature) if self._open == "thinking" else b""
        self._open = self.call = None
        return seal + _event("content_block_stop", index=self._index)

    def _think(self) -> bytes:
        if self._open == "thinking":
            return b""
        return self._start({"type": "thinking", "thinking": "", "signature": ""})

    def _start(self, block: Json) -> bytes:
        stop = self.close()
        self._open = block["type"]
        self._index += 1
        return stop + _event("content_block_start", index=self._index, content_block=block)

    def _delta(self, kind: bytes, text: str) -> bytes:
        return _DELTA % (self._index, kind, _encode(text))


def _event(kind: str, **fields: Any) -> bytes:
    return sse({"type": kind, **fields}, kind)
