"""Neutral events, written as the chunks of a chat completion."""

import msgspec

from gateway.core.errors import GatewayError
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
from gateway.protocols.openai import thinking_blocks
from gateway.protocols.openai.answer_writer import write_call, write_envelope, write_reasoning
from gateway.protocols.openai.errors import error_body
from gateway.protocols.openai.relay import DONE
from gateway.protocols.openai.transcript import Allowance, Transcript
from gateway.protocols.openai.usage import write_usage
from gateway.protocols.request import StreamWriter
from gateway.protocols.values import Json
from gateway.wire.sse import sse

_encode = msgspec.json.Encoder().encode


class ChunkWriter(StreamWriter):
    def __init__(self, shows_usage: bool) -> None:
        self._shows_usage = shows_usage
        self._opening = b""
        """What every chunk starts with, encoded once."""
        self._allowance = Allowance()
        self._thought = Transcript(self._allowance)
        self._signed_blocks = 0
        self._calls = 0

    def write(self, event: Event) -> bytes:
        match event:
            case TextDelta():
                return self._chunk({"content": event.text})
            case ReasoningDelta():
                self._thought.add(event.text)
                return self._chunk(write_reasoning(event.text))
            case ToolCallDelta():
                piece = {"index": event.index, "function": {"arguments": event.arguments}}
                return self._chunk({"tool_calls": [piece]})
            case ToolCallStart():
                self._calls += 1
                call = write_call(event.id, event.signature, event.name, "")
                return self._chunk({"tool_calls": [{"index": event.index, **call}]})
            case ReasoningSigned():
                return self._signed_block(event)
            case Start():
                return self._start(event)
            case Finish():
                return self._finish(event)

    def write_error(self, error: GatewayError) -> bytes:
        return sse(error_body(error))

    def _start(self, start: Start) -> bytes:
        envelope = write_envelope("chat.completion.chunk", start.id, start.model)
        self._opening = b"data: " + _encode(envelope).removesuffix(b"}")
        return self._chunk({"role": "assistant", "content": ""})

    def _signed_block(self, event: ReasoningSigned) -> bytes:
        block = thinking_blocks.write_block(
            self._thought.text(), event.signature, event.redacted, self._calls
        )
        block["index"] = self._signed_blocks  # The SDK joins a streamed list of objects by this.
        self._signed_blocks += 1
        self._thought = Transcript(self._allowance)
        return self._chunk({thinking_blocks.FIELD: [block]})

    def _finish(self, finish: Finish) -> bytes:
        output = self._chunk({}, _encode(finish.reason))
        if self._shows_usage and (usage := write_usage(finish.usage)):
            output += b'%b,"choices":[],"usage":%b}\n\n' % (self._opening, _encode(usage))
        return output + DONE

    def _chunk(self, delta: Json, finish_reason: bytes = b"null") -> bytes:
        template = b'%b,"choices":[{"index":0,"delta":%b,"finish_reason":%b}]}\n\n'
        return template % (self._opening, _encode(delta), finish_reason)
