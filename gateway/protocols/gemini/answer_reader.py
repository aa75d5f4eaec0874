"""Gemini's answers as neutral events. A plain answer has the shape of one event of a stream."""

from typing import Any

import msgspec
from msgspec import Struct

from gateway.core.chat import Answer, FinishReason, Issuer, Signature
from gateway.core.errors import unsupported
from gateway.core.events import (
    Event,
    Finish,
    ReasoningDelta,
    ReasoningSignature,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)
from gateway.core.usage import Usage
from gateway.protocols.answers import ReportedTokens, answer_from
from gateway.protocols.finish_reasons import read_finish
from gateway.protocols.gemini.errors import google_error
from gateway.protocols.gemini.request_writer import GENERATED_ID
from gateway.protocols.stream import StreamReader
from gateway.protocols.values import Json, new_id, object_text
from gateway.wire.frames import Frame


class _Call(Struct, gc=False):
    name: str
    args: Json | None = None
    id: str | None = None


class _Part(Struct, gc=False, rename="camel"):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _Call | None = None
    inline_data: Any = None


class _Content(Struct, gc=False):
    parts: list[_Part] | None = None


class _Candidate(Struct, gc=False, rename="camel"):
    content: _Content | None = None
    finish_reason: str | None = None


class _Feedback(Struct, gc=False, rename="camel"):
    block_reason: str | None = None


class _Counts(Struct, gc=False, rename="camel"):
    """Google leaves out a count that is zero."""

    prompt_token_count: ReportedTokens = 0
    tool_use_prompt_token_count: ReportedTokens = 0
    cached_content_token_count: ReportedTokens = 0
    candidates_token_count: ReportedTokens = 0
    thoughts_token_count: ReportedTokens = 0

    def usage(self) -> Usage:
        return Usage(
            input=self.prompt_token_count + self.tool_use_prompt_token_count,
            output=self.candidates_token_count + self.thoughts_token_count,
            cached_input=self.cached_content_token_count,
            reasoning=self.thoughts_token_count,
        )


class _Response(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    prompt_feedback: _Feedback | None = None
    usage_metadata: _Counts | None = None
    model_version: str | None = None
    response_id: str | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Response).decode


def read_answer(answer: Json, model: str, issuer: Issuer) -> Answer:
    reader, response = GeminiReader(model, issuer), msgspec.convert(answer, _Response)
    return answer_from(reader.read_response(response) + reader.end("stop" if response.candidates else None))


class GeminiReader(StreamReader):
    reads_bare_json = True  # Google ends a failed stream with JSON that is not an SSE event.

    def __init__(self, model: str, issuer: Issuer) -> None:
        super().__init__(model)
        self._issuer: Issuer = issuer
        self._is_thinking = False
        self._calls = 0
        self._finish: FinishReason | None = None

    def read(self, frame: Frame) -> list[Event]:
        if frame.data.startswith(b"["):
            raise google_error(msgspec.json.decode(frame.data))
        return self.read_response(_decode(frame.data))

    def read_response(self, response: _Response) -> list[Event]:
        if response.error:
            raise google_error({"error": response.error})
        counts = response.usage_metadata
        if counts and (counts.prompt_token_count or counts.candidates_token_count):
            self.usage = counts.usage()
        events = self.start(response.response_id, response.model_version)
        if response.candidates:
            candidate = response.candidates[0]
            for part in (candidate.content and candidate.content.parts) or ():
                self._read_part(part, events)
            if candidate.finish_reason:
                self._finish = read_finish(candidate.finish_reason, self.usage)
        elif response.prompt_feedback and response.prompt_feedback.block_reason:
            self._finish = "content_filter"
        return events

    def end(self, otherwise: FinishReason | None = None) -> list[Event]:
        # `Finish` waits for the end of the body, because usage may follow the finish reason.
        finish = self._finish or otherwise
        if finish is None:
            return []
        if finish == "stop" and self._calls:
            finish = "tool_calls"
        return [Finish(finish, None, self.usage)]

    def _read_part(self, part: _Part, events: list[Event]) -> None:
        signature = Signature(self._issuer, part.thought_signature) if part.thought_signature else None
        if part.thought:
            if part.text:
                events.append(ReasoningDelta(part.text))
            if signature:
                events.append(ReasoningSignature(signature))
            self._is_thinking = True
        elif call := part.function_call:
            events.append(ToolCallStart(self._calls, call.id or new_id(GENERATED_ID), call.name, signature))
            events.append(ToolCallDelta(self._calls, object_text(call.args)))
            self._calls += 1
            self._is_thinking = False
        elif part.text:
            # A signature on text is optional, so it is kept only right after thoughts. Elsewhere it
            # would add a first or last reasoning block, where clients expect the text.
            if signature and self._is_thinking:
                events.append(ReasoningSignature(signature, redacted=True))
            events.append(TextDelta(part.text))
            self._is_thinking = False
        elif part.inline_data:
            message = "The model answered with an image or audio, which this API cannot carry."
            raise unsupported(message, "model")
