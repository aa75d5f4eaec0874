"""Writes neutral events as the chunks of a chat completion."""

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
from gateway.protocols.openai import thinking_blocks
from gateway.protocols.openai.answer_writer import write_call, write_envelope, write_reasoning
from gateway.protocols.openai.errors import error_event
from gateway.protocols.openai.relay import DONE
from gateway.protocols.openai.usage import write_usage
from gateway.protocols.request import StreamWriter
from gateway.protocols.values import Json
from gateway.wire.sse import sse


class ChunkWriter(StreamWriter):
    write_error = staticmethod(error_event)

    def __init__(self, include_usage: bool) -> None:
        self._include_usage = include_usage
        self._envelope: Json = {}
        self._limit = BufferLimit()
        self._reasoning = TextBuffer(self._limit)
        self._signed_blocks = 0
        self._calls = 0

    def write(self, event: Event) -> bytes:
        match event:
            case TextDelta():
                return self._chunk({"content": event.text})
            case ReasoningDelta():
                self._reasoning.add(event.text)
                return self._chunk(write_reasoning(event.text))
            case ToolCallDelta():
                piece = {"index": event.index, "function": {"arguments": event.arguments}}
                return self._chunk({"tool_calls": [piece]})
            case ToolCallStart():
                self._calls += 1
                call = write_call(event.id, event.signature, event.name, "")
                return self._chunk({"tool_calls": [{"index": event.index, **call}]})
            case ReasoningSignature():
                return self._signed_block(event)
            case Start():
                self._envelope = write_envelope("chat.completion.chunk", event.id, event.model)
                return self._chunk({"role": "assistant", "content": ""})
            case Finish():
                return self._finish(event)

    def _signed_block(self, event: ReasoningSignature) -> bytes:
        text = self._reasoning.text()
        block = thinking_blocks.write_block(text, event.signature, event.redacted, self._calls)
        block["index"] = self._signed_blocks  # The SDK joins a streamed list of objects by this.
        self._signed_blocks += 1
        self._reasoning = TextBuffer(self._limit)
        return self._chunk({thinking_blocks.FIELD: [block]})

    def _finish(self, finish: Finish) -> bytes:
        output = self._chunk({}, finish.reason)
        if self._include_usage and (usage := write_usage(finish.usage)):
            output += sse({**self._envelope, "choices": [], "usage": usage})
        return output + DONE

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        return sse({**self._envelope, "choices": [choice]})
