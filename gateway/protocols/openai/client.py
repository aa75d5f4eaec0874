"""A chat completions client on a backend that speaks another API."""

import time
from typing import Any

import msgspec

from gateway.core.chat import Answer, Chat, Reasoning, Signature, Text, ToolCall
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
from gateway.protocols.openai.client_request import read_request
from gateway.protocols.openai.errors import error_body
from gateway.protocols.openai.relay import DONE, wants_usage
from gateway.protocols.openai.transcript import Allowance, Transcript
from gateway.protocols.openai.usage import write_usage
from gateway.protocols.openai.values import new_id
from gateway.protocols.request import ClientTranslator, Request, StreamWriter
from gateway.protocols.signatures import call_id_with
from gateway.wire.json_object import JsonObject
from gateway.wire.sse import sse

_encode = msgspec.json.Encoder().encode


class OpenAIChatClient(ClientTranslator):
    def read_request(self, body: JsonObject) -> Chat:
        return read_request(body)

    def write_answer(self, request: Request, answer: Answer) -> dict[str, Any]:
        choice = {"index": 0, "message": _message(answer), "logprobs": None, "finish_reason": answer.finish}
        completion = {**_envelope("chat.completion", answer.id, answer.model), "choices": [choice]}
        if usage := write_usage(answer.usage):
            completion["usage"] = usage
        return completion

    def stream_writer(self, request: Request, prompt_tokens: int | None) -> StreamWriter:
        return _ChunkWriter(wants_usage(request))


def _envelope(kind: str, id: str, model: str) -> dict[str, Any]:
    return {"id": id or new_id("chatcmpl-"), "object": kind, "created": int(time.time()), "model": model}


def _message(answer: Answer) -> dict[str, Any]:
    text = "".join(part.text for part in answer.parts if isinstance(part, Text))
    thoughts = [part for part in answer.parts if isinstance(part, Reasoning)]
    calls = [part for part in answer.parts if isinstance(part, ToolCall)]
    message: dict[str, Any] = {"role": "assistant", "content": text or (None if calls else "")}
    if reasoning := "".join(thought.text for thought in thoughts):
        message |= _reasoning(reasoning)
    if blocks := [
        thinking_blocks.write_block(t.text, t.signature, t.redacted) for t in thoughts if t.signature
    ]:
        message[thinking_blocks.FIELD] = blocks
    if calls:
        message["tool_calls"] = [_call(c.id, c.signature, c.name, c.arguments or "{}") for c in calls]
    return message


def _reasoning(text: str) -> dict[str, Any]:
    """Clients read one name or the other."""
    return {"reasoning_content": text, "reasoning": text}


def _call(id: str, signature: Signature | None, name: str, arguments: str) -> dict[str, Any]:
    function = {"name": name, "arguments": arguments}
    return {"id": call_id_with(id, signature), "type": "function", "function": function}


class _ChunkWriter(StreamWriter):
    def __init__(self, shows_usage: bool) -> None:
        self._shows_usage = shows_usage
        self._opening = b""
        """What every chunk starts with, encoded once."""
        self._allowance = Allowance()
        self._thought = Transcript(self._allowance)
        self._signed_blocks = 0

    def write(self, event: Event) -> bytes:
        match event:
            case TextDelta():
                return self._chunk({"content": event.text})
            case ReasoningDelta():
                self._thought.add(event.text)
                return self._chunk(_reasoning(event.text))
            case ToolCallDelta():
                piece = {"index": event.index, "function": {"arguments": event.arguments}}
                return self._chunk({"tool_calls": [piece]})
            case ToolCallStart():
                call = _call(event.id, event.signature, event.name, "")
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
        envelope = _envelope("chat.completion.chunk", start.id, start.model)
        self._opening = b"data: " + _encode(envelope).removesuffix(b"}")
        return self._chunk({"role": "assistant", "content": ""})

    def _signed_block(self, event: ReasoningSigned) -> bytes:
        block = thinking_blocks.write_block(self._thought.text(), event.signature, event.redacted)
        block["index"] = self._signed_blocks  # The SDK joins a streamed list of objects by this.
        self._signed_blocks += 1
        self._thought = Transcript(self._allowance)
        return self._chunk({thinking_blocks.FIELD: [block]})

    def _finish(self, finish: Finish) -> bytes:
        output = self._chunk({}, _encode(finish.reason))
        if self._shows_usage and (usage := write_usage(finish.usage)):
            output += b'%b,"choices":[],"usage":%b}\n\n' % (self._opening, _encode(usage))
        return output + DONE

    def _chunk(self, delta: dict[str, Any], finish_reason: bytes = b"null") -> bytes:
        template = b'%b,"choices":[{"index":0,"delta":%b,"finish_reason":%b}]}\n\n'
        return template % (self._opening, _encode(delta), finish_reason)
