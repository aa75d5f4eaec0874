"""A finished request as OpenInference attributes, the most important first."""

import base64
from array import array
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

from gateway.protocols.openai.usage import count_in
from gateway.protocols.request import Api
from gateway.telemetry.record import Operation, Record
from gateway.telemetry.spans.capture import MAX_VALUES, Capture, decode
from gateway.telemetry.spans.folding import fold
from gateway.telemetry.spans.json_access import (
    Json,
    as_list,
    as_object,
    as_objects,
    as_text,
    index_of,
    to_json,
)
from gateway.telemetry.spans.redaction import REDACTED, Hiding, masked, without_images
from gateway.telemetry.spans.turns import Turn, finish_reason, input_turns, output_turns

Value: TypeAlias = str | bool | int | float | list[float]
Attributes: TypeAlias = Iterator[tuple[str, Value | None]]
"""An attribute whose value is None is left out."""

_KINDS: dict[Operation, str] = {
    "chat": "LLM",
    "text_completion": "LLM",
    "embeddings": "EMBEDDING",
    "tokenize": "TOKEN_COUNTER",
    "detokenize": "TOKEN_COUNTER",
}
_SYSTEM_AND_HOST = {
    "anthropic": ("anthropic", "anthropic"),
    "azure.ai.openai": ("openai", "azure"),
    "gcp.gemini": ("vertexai", "google"),
    "gcp.vertex_ai": ("vertexai", "google"),
    "aws.bedrock": ("amazon", "aws"),
}
_NOT_PARAMETERS: dict[Api | None, set[str]] = {
    Api.COMPLETIONS: {"prompt"},
    Api.EMBEDDINGS: {"input"},
    Api.MESSAGES: {"messages", "system", "tools"},
    Api.RESPONSES: {"input", "instructions", "tools"},
}


def outline(capture: Capture) -> Attributes:
    """What the gateway knows without reading a body. No flag hides these."""
    record = capture.record
    yield "openinference.span.kind", _KINDS[record.operation]
    yield from _model(record)
    if record.operation in ("tokenize", "detokenize"):
        yield from ((f"{record.operation}.{name}", number) for name, number in capture.counted.items())
    elif usage := record.usage:
        yield "llm.token_count.prompt", usage.input
        yield "llm.token_count.completion", usage.output
        yield "llm.token_count.total", None if usage.input is usage.output is None else usage.total
        yield "llm.token_count.prompt_details.cache_read", usage.cached_input
        yield "llm.token_count.prompt_details.cache_write", usage.cache_write
        yield "llm.token_count.completion_details.reasoning", usage.reasoning
        yield "gateway.usage_estimated", usage.estimated or None
    yield "llm.cost.total", record.cost
    yield "gateway.request_id", record.request_id
    yield "gateway.route", record.route
    yield "gateway.status", record.status
    yield "gateway.key", record.key
    yield "gateway.backend", record.backend
    yield "gateway.attempts", record.attempts or None


def _model(record: Record) -> Attributes:
    asked = record.request_model or record.original_model or record.model
    if record.operation == "embeddings":
        yield "embedding.model_name", record.response_model or asked
        return
    yield "llm.model_name", record.response_model or asked
    if _KINDS[record.operation] != "LLM":
        yield "llm.system", "openai"
        return
    system, host = _SYSTEM_AND_HOST.get(record.provider or "", ("openai", record.provider))
    yield "llm.system", "anthropic" if host is None and record.api is Api.MESSAGES else system
    yield "llm.provider", host
    yield "llm.request.model_name", asked
    yield "llm.response.model_name", record.response_model


class Content:
    """The attributes that come from the two bodies."""

    def __init__(self, capture: Capture, hide: Hiding) -> None:
        record = capture.record
        self._hide, self._operation, self._api = hide, record.operation, record.api
        self._request_bytes = capture.request
        self._request = as_object(decode(capture.request))
        if hide.input_images:
            self._request = as_object(without_images(self._request))
        start = next(iter(capture.output), b"")
        if record.stream and start and not start.lstrip().startswith(b"{"):
            self._answer = fold(record.api, capture.output)
            self._answer_bytes = to_json(self._answer).encode()
        else:
            self._answer_bytes = b"".join(capture.output) if record.status < 400 else b""
            self._answer = as_object(decode(self._answer_bytes))
        self._hides_prompt = hide.prompt(record.operation)
        self._hides_answer = hide.answer(record.operation, self._request)

    def attributes(self) -> Attributes:
        request = self._request
        user = request.get("user") or as_object(request.get("metadata")).get("user_id")
        yield "user.id", as_text(user) or None
        for data, body in (self._request_bytes, request), (self._answer_bytes, self._answer):
            if not body and len(data) > MAX_VALUES:
                yield "gateway.truncated", True
        yield from self._bodies()
        match self._operation:
            case "chat":
                yield from self._generation()
                yield from self._chat()
            case "text_completion":
                yield from self._generation()
                yield from self._completion()
            case "embeddings":
                yield from self._embeddings()
            case "tokenize" if request:
                yield from self._tokenize()

    def _bodies(self) -> Attributes:
        hide, operation, request = self._hide, self._operation, self._request
        if self._request_bytes:
            hidden = hide.request_fields(operation, request)
            yield from self._body("input", hide.inputs, self._request_bytes, request, hidden)
        if self._answer_bytes:
            hidden = hide.answer_fields(operation, request)
            yield from self._body("output", hide.outputs, self._answer_bytes, self._answer, hidden)

    def _body(self, side: str, hide_all: bool, data: bytes, body: Json, hidden: set[str]) -> Attributes:
        # A body that could not be read cannot be masked in part.
        if hide_all or (self._hide.anything and not (body and self._request)):
            yield f"{side}.value", REDACTED
            return
        text = to_json(masked(body, hidden)) if self._hide.anything else data.decode(errors="replace")
        yield f"{side}.value", text
        yield f"{side}.mime_type", "application/json"

    def _parameters(self) -> str | None:
        if self._hide.llm_invocation_parameters or not self._request:
            return None
        shown_elsewhere = _NOT_PARAMETERS.get(self._api, {"messages", "tools"})
        left_out = shown_elsewhere | self._hide.request_fields(self._operation, self._request)
        return to_json({name: value for name, value in self._request.items() if name not in left_out})

    def _generation(self) -> Attributes:
        yield "llm.finish_reason", finish_reason(self._api, self._answer) or None
        yield "llm.invocation_parameters", self._parameters()
        usage = as_object(self._answer.get("usage"))
        for side in "prompt", "completion":
            audio = count_in(usage.get(f"{side}_tokens_details"), "audio_tokens")
            yield f"llm.token_count.{side}_details.audio", audio

    def _chat(self) -> Attributes:
        hide = self._hide
        if self._answer and not (hide.outputs or hide.output_messages):
            turns = output_turns(self._api, self._answer)
            yield from self._messages("llm.output_messages", turns, self._hides_answer)
        if not (hide.inputs or hide.llm_tools):
            for index, tool in enumerate(as_objects(self._request.get("tools"))):
                yield f"llm.tools.{index}.tool.json_schema", to_json(tool)
        if not (hide.inputs or hide.input_messages):
            inputs = input_turns(self._api, self._request)
            yield from self._messages("llm.input_messages", inputs, self._hides_prompt)

    def _messages(self, prefix: str, turns: Iterable[Turn], mask: bool) -> Attributes:
        for index, turn in enumerate(turns):
            message = f"{prefix}.{index}.message"
            yield f"{message}.role", turn.role or None
            if turn.content:
                yield f"{message}.content", REDACTED if mask else turn.content
            if turn.call_id or turn.name:
                yield f"{message}.tool_call_id", turn.call_id or None
                yield f"{message}.name", turn.name or None
            for position, part in turn.parts.items():
                content = f"{message}.contents.{position}.message_content"
                yield f"{content}.type", part.type
                if part.type == "image":
                    too_long = part.value.startswith("data:") and len(part.value) > self._hide.image_length
                    yield f"{content}.image.image.url", REDACTED if too_long else part.value or None
                else:
                    yield f"{content}.text", REDACTED if mask else part.value
            for position, call in enumerate(turn.calls):
                tool_call = f"{message}.tool_calls.{position}.tool_call"
                yield f"{tool_call}.id", call.id or None
                yield f"{tool_call}.function.name", call.name or None
                yield f"{tool_call}.function.arguments", call.arguments or None

    def _completion(self) -> Attributes:
        for index, choice in enumerate(as_objects(self._answer.get("choices"))):
            text = REDACTED if self._hides_answer else as_text(choice.get("text"))
            yield f"llm.choices.{index}.completion.text", text
        for index, prompt in self._texts("prompt"):
            yield f"llm.prompts.{index}.prompt.text", prompt

    def _embeddings(self) -> Attributes:
        yield "embedding.invocation_parameters", self._parameters()
        for index, text in self._texts("input"):
            yield f"embedding.embeddings.{index}.embedding.text", text
        for position, item in enumerate(as_objects(self._answer.get("data"))):
            vector = REDACTED if self._hides_answer else _vector(item.get("embedding"))
            yield f"embedding.embeddings.{index_of(item, default=position)}.embedding.vector", vector

    def _texts(self, field: str) -> Iterator[tuple[int, str]]:
        """A string or a list of them. Token ids are left out."""
        value = self._request.get(field)
        for index, text in enumerate(as_list(value) or [value]):
            if type(text) is str:
                yield index, REDACTED if self._hides_prompt else text

    def _tokenize(self) -> Attributes:
        request = self._request
        is_chat = request.get("prompt") is None or self._api is Api.RESPONSES
        yield "tokenize.request_type", "chat" if is_chat else "completion"
        defaults: dict[str, bool | None] = {"add_special_tokens": not is_chat, "return_token_strs": None}
        if is_chat:
            defaults |= {"add_generation_prompt": True, "continue_final_message": False}
            messages = as_list(request.get("messages") or request.get("input"))
            yield "tokenize.message_count", len(messages) or None
        for name, default in defaults.items():
            value = request.get(name)
            yield f"tokenize.{name}", value if type(value) is bool else default


def _vector(embedding: Any) -> list[float] | None:
    try:
        if type(embedding) is str:
            return array("f", base64.b64decode(embedding)).tolist()
        return array("d", as_list(embedding)).tolist() or None
    except (ValueError, TypeError, OverflowError):
        return None
