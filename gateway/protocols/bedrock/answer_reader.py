"""Converse's answers, plain and streamed, in the neutral form."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.chat import Answer, Issuer, Reasoning, Signature, Text, ToolCall
from gateway.core.errors import bad_backend_response
from gateway.core.events import Event, Finish, ReasoningDelta, ReasoningSignature, TextDelta
from gateway.core.usage import Usage
from gateway.protocols.answers import CallBlocks, ReportedTokens
from gateway.protocols.anthropic.answer_reader import read_stop_reason
from gateway.protocols.bedrock.errors import stream_error
from gateway.protocols.bedrock.models import issuer_of
from gateway.protocols.errors import second_message_start
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json, new_id, object_text
from gateway.wire.frames import Frame


class _CamelCase(Struct, gc=False, rename="camel"):
    pass


class _CacheWrite(_CamelCase):
    ttl: str = ""
    input_tokens: ReportedTokens = 0


class _Counts(_CamelCase):
    input_tokens: ReportedTokens
    output_tokens: ReportedTokens = 0
    cache_read_input_tokens: ReportedTokens | None = None
    cache_write_input_tokens: ReportedTokens | None = None
    cache_details: list[_CacheWrite] | None = None

    def usage(self) -> Usage:
        read, written = self.cache_read_input_tokens, self.cache_write_input_tokens
        usage = Usage(self.input_tokens + (read or 0) + (written or 0), self.output_tokens, read, written)
        if self.cache_details:
            usage.cache_write_1h = sum(each.input_tokens for each in self.cache_details if each.ttl == "1h")
        return usage


class _ToolUse(_CamelCase):
    tool_use_id: str = ""
    name: str = ""
    input: Any = None

    def call(self) -> ToolCall:
        return ToolCall(self.tool_use_id, self.name, object_text(self.input))


class _Reasoning(_CamelCase):
    """A plain answer has the text and signature one level down, in `reasoning_text`."""

    text: str | None = None
    signature: str | None = None
    redacted_content: str | None = None
    reasoning_text: "_Reasoning | None" = None


class _Block(_CamelCase):
    text: str | None = None
    tool_use: _ToolUse | None = None
    reasoning_content: _Reasoning | None = None


class _Message(_CamelCase):
    content: list[_Block] = []


class _Output(_CamelCase):
    message: _Message | None = None


class _Body(_CamelCase):
    """A plain answer, or any event of a stream."""

    content_block_index: int = 0
    start: _Block | None = None
    delta: _Block | None = None
    output: _Output | None = None
    stop_reason: str | None = None
    additional_model_response_fields: Any = None
    usage: _Counts | None = None

    def stop_sequence(self) -> str | None:
        match self.additional_model_response_fields:
            case {"stop_sequence": str(found)} | {"delta": {"stop_sequence": str(found)}}:
                return found
        return None


_decode = msgspec.json.Decoder(_Body).decode


def read_answer(answer: Json, model: str) -> Answer:
    body, issuer = msgspec.convert(answer, _Body), issuer_of(model)
    if body.stop_reason is None and body.output is None:
        raise bad_backend_response("it has neither output nor a stop reason")
    blocks = body.output.message.content if body.output and body.output.message else []
    parts = [part for block in blocks if (part := _part(block, issuer))]
    usage = body.usage.usage() if body.usage else None
    return Answer(
        new_id(), model, parts, read_stop_reason(body.stop_reason, usage), body.stop_sequence(), usage
    )


def _part(block: _Block, issuer: Issuer) -> Text | Reasoning | ToolCall | None:
    if block.tool_use:
        return block.tool_use.call()
    if reasoning := block.reasoning_content:
        if reasoning.redacted_content:
            return Reasoning("", Signature(issuer, reasoning.redacted_content), redacted=True)
        if shown := reasoning.reasoning_text:
            signature = Signature(issuer, shown.signature) if shown.signature else None
            return Reasoning(shown.text or "", signature)
    return Text(block.text) if block.text else None


class ConverseReader(StreamReader):
    def __init__(self, model: str) -> None:
        super().__init__(model)
        self._issuer = issuer_of(model)
        self._calls = CallBlocks()
        self._stop: _Body | None = None
        """It is read at the end, because the usage follows it and a failed answer is billed too."""

    def read(self, frame: Frame) -> list[Event]:
        if self.started and frame.event == "messageStart":
            raise second_message_start()
        return self.start() + self._events(frame)

    def end(self) -> list[Event]:
        if self._stop is None:
            return []
        reason = self._calls.finish(read_stop_reason(self._stop.stop_reason, self.usage))
        return [Finish(reason, self._stop.stop_sequence(), self.usage)]

    def _events(self, frame: Frame) -> list[Event]:
        match frame.event:
            case "contentBlockDelta":
                body = _decode(frame.data)
                return self._delta(body.content_block_index, body.delta) if body.delta else []
            case "contentBlockStart":
                body = _decode(frame.data)
                if body.start and body.start.tool_use:
                    return self._calls.start(body.content_block_index, body.start.tool_use.call())
            case "contentBlockStop":
                return self._calls.stop(_decode(frame.data).content_block_index)
            case "messageStop":
                self._stop = _decode(frame.data)
            case "metadata":
                counts = _decode(frame.data).usage
                self.usage = counts.usage() if counts else None
                return self.end()
            case name if name.endswith("Exception"):
                raise stream_error(name, frame.data)
        return []

    def _delta(self, block: int, delta: _Block) -> list[Event]:
        if delta.text:
            return [TextDelta(delta.text)]
        if delta.tool_use and delta.tool_use.input:
            return self._calls.add(block, msgspec.convert(delta.tool_use.input, str))
        events: list[Event] = []
        if reasoning := delta.reasoning_content:
            if reasoning.text:
                events.append(ReasoningDelta(reasoning.text))
            if value := reasoning.signature or reasoning.redacted_content:
                events.append(ReasoningSignature(Signature(self._issuer, value), not reasoning.signature))
        return events
