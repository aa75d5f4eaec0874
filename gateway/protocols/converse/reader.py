"""Converse's answers, plain and streamed, in the neutral form."""

from secrets import token_hex
from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.chat import Answer, FinishReason, Issuer, Reasoning, Signature, Text, ToolCall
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
from gateway.core.usage import Usage
from gateway.protocols.answers import Count
from gateway.protocols.converse.errors import stream_error
from gateway.protocols.converse.models import issuer_of
from gateway.protocols.stream import StreamReader
from gateway.wire.frames import Frame

_MAX_OPEN_CALLS = 1024
_FINISH: dict[str | None, FinishReason] = {
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
    "refusal": "content_filter",
}


class _Shape(Struct, gc=False, rename="camel"):
    pass


class _Counts(_Shape):
    input_tokens: Count
    output_tokens: Count = 0
    cache_read_input_tokens: Count | None = None
    cache_write_input_tokens: Count | None = None

    def usage(self) -> Usage:
        read, written = self.cache_read_input_tokens, self.cache_write_input_tokens
        return Usage(self.input_tokens + (read or 0) + (written or 0), self.output_tokens, read, written)


class _ToolUse(_Shape):
    tool_use_id: str = ""
    name: str = ""
    input: Any = None


class _Reasoning(_Shape):
    """A plain answer has the text and signature one level down, in `reasoning_text`."""

    text: str | None = None
    signature: str | None = None
    redacted_content: str | None = None
    reasoning_text: "_Reasoning | None" = None


class _Block(_Shape):
    text: str | None = None
    tool_use: _ToolUse | None = None
    reasoning_content: _Reasoning | None = None


class _Message(_Shape):
    content: list[_Block] = []


class _Output(_Shape):
    message: _Message | None = None


class _Body(_Shape):
    """A plain answer, or any event of a stream."""

    content_block_index: int = 0
    start: _Block | None = None
    delta: _Block | None = None
    output: _Output | None = None
    stop_reason: str | None = None
    additional_model_response_fields: Any = None
    usage: _Counts | None = None

    def finish(self) -> Finish:
        fields = self.additional_model_response_fields
        sequence = fields.get("stop_sequence") if isinstance(fields, dict) else None
        return Finish(
            reason=_FINISH.get(self.stop_reason, "stop"),
            stop_sequence=sequence if isinstance(sequence, str) else None,
            usage=self.usage.usage() if self.usage else None,
        )


_decode = msgspec.json.Decoder(_Body).decode


def read_answer(answer: dict[str, Any], model: str) -> Answer:
    body, issuer = msgspec.convert(answer, _Body), issuer_of(model)
    if body.stop_reason is None and body.output is None:
        raise bad_backend_response("it has neither output nor a stop reason")
    blocks = body.output.message.content if body.output and body.output.message else []
    finish = body.finish()
    return Answer(
        id=token_hex(12),
        model=model,
        parts=[part for block in blocks if (part := _part(block, issuer))],
        finish=finish.reason,
        stop_sequence=finish.stop_sequence,
        usage=finish.usage,
    )


def _part(block: _Block, issuer: Issuer) -> Text | Reasoning | ToolCall | None:
    if call := block.tool_use:
        return ToolCall(call.tool_use_id, call.name, msgspec.json.encode(call.input or {}).decode())
    if reasoning := block.reasoning_content:
        if reasoning.redacted_content:
            return Reasoning("", Signature(issuer, reasoning.redacted_content), redacted=True)
        if shown := reasoning.reasoning_text:
            return Reasoning(
                shown.text or "", Signature(issuer, shown.signature) if shown.signature else None
            )
    return Text(block.text) if block.text else None


class ConverseReader(StreamReader):
    def __init__(self, model: str) -> None:
        self._start: Start | None = Start(token_hex(12), model)
        self._issuer = issuer_of(model)
        self._calls = 0
        self._call_of_block: dict[int, int] = {}
        self._without_arguments: set[int] = set()
        self._finish: Finish | None = None
        self._usage: Usage | None = None

    def read(self, frame: Frame) -> list[Event]:
        events = self._events(frame)
        if self._start is not None:
            events.insert(0, self._start)
            self._start = None
        return events

    def end(self) -> list[Event]:
        if self._finish is None:
            return []
        self._finish.usage = self._usage
        return [self._finish]

    def _events(self, frame: Frame) -> list[Event]:
        match frame.event:
            case "contentBlockDelta":
                body = _decode(frame.data)
                return self._delta(body.content_block_index, body.delta) if body.delta else []
            case "contentBlockStart":
                body = _decode(frame.data)
                if body.start and body.start.tool_use:
                    return [self._open_call(body.content_block_index, body.start.tool_use)]
            case "contentBlockStop":
                return self._close_call(_decode(frame.data).content_block_index)
            case "messageStop":
                self._finish = _decode(frame.data).finish()
            case "metadata":
                counts = _decode(frame.data).usage
                self._usage = counts.usage() if counts else None
                return self.end()
            case name if name.endswith("Exception"):
                raise stream_error(name, frame.data)
        return []

    def _delta(self, block: int, delta: _Block) -> list[Event]:
        if delta.text:
            return [TextDelta(delta.text)]
        if delta.tool_use and delta.tool_use.input:
            self._without_arguments.discard(block)
            return [ToolCallDelta(self._call_of_block[block], msgspec.convert(delta.tool_use.input, str))]
        events: list[Event] = []
        if reasoning := delta.reasoning_content:
            if reasoning.text:
                events.append(ReasoningDelta(reasoning.text))
            if value := reasoning.signature or reasoning.redacted_content:
                events.append(ReasoningSigned(Signature(self._issuer, value), not reasoning.signature))
        return events

    def _open_call(self, block: int, call: _ToolUse) -> ToolCallStart:
        if len(self._call_of_block) >= _MAX_OPEN_CALLS:
            raise bad_backend_response(f"it has more than {_MAX_OPEN_CALLS} unfinished tool calls")
        self._call_of_block[block] = index = self._calls
        self._without_arguments.add(block)
        self._calls += 1
        return ToolCallStart(index, call.tool_use_id, call.name)

    def _close_call(self, block: int) -> list[Event]:
        index = self._call_of_block.pop(block, None)
        if index is None or block not in self._without_arguments:
            return []
        self._without_arguments.remove(block)
        return [ToolCallDelta(index, "{}")]
