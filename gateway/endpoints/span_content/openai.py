"""The span content of OpenAI's chat, completions and embeddings."""

import base64
from array import array
from collections.abc import Iterable, Iterator
from typing import Any

from gateway.endpoints.span_content.base import JsonContent, request_model, usage_attributes
from gateway.endpoints.span_content.conversation import ConversationContent, GenerationContent, Message, Part
from gateway.endpoints.span_content.json_access import Json, as_list, as_object, as_objects, as_text, index_of
from gateway.endpoints.span_content.streams import in_order, merge
from gateway.telemetry.record import Record
from gateway.telemetry.redaction import REDACTED, Hide, Redaction
from gateway.telemetry.span_content import Attributes


class _ChoicesContent(GenerationContent):
    def finish_reason(self, answer: Json) -> Any:
        return next((choice.get("finish_reason") for choice in as_objects(answer.get("choices"))), None)

    def assemble(self, events: Iterable[Json]) -> Json:
        answer: Json = {}
        choices: dict[int, Json] = {}
        tool_calls: dict[int, dict[int, Json]] = {}
        for event in events:
            for choice in as_objects(event.pop("choices", None)):
                index = index_of(choice)
                if "delta" in choice:
                    choice["message"] = delta = as_object(choice.pop("delta"))
                    for position, call in enumerate(as_objects(delta.pop("tool_calls", None))):
                        calls = tool_calls.setdefault(index, {})
                        merge(calls.setdefault(index_of(call, default=position), {}), call)
                merge(choices.setdefault(index, {}), choice)
            answer.update({name: value for name, value in event.items() if value is not None})
        for index, calls in tool_calls.items():
            as_object(choices[index].get("message"))["tool_calls"] = in_order(calls)
        return answer | {"choices": in_order(choices)}


class ChatContent(_ChoicesContent, ConversationContent):
    non_parameters = ("messages", "tools")

    def input_messages(self, request: Json) -> Iterable[Message]:
        return map(_chat_message, as_objects(request.get("messages")))

    def output_messages(self, answer: Json) -> Iterable[Message]:
        return [_chat_message(as_object(each.get("message"))) for each in as_objects(answer.get("choices"))]


class CompletionContent(_ChoicesContent):
    name = "Completion"
    prompt_flags = JsonContent.prompt_flags | Hide.PROMPTS
    answer_flags = JsonContent.answer_flags | Hide.CHOICES
    non_parameters = ("prompt",)

    def details(self, request: Json, answer: Json, hide: Redaction) -> Attributes:
        yield from super().details(request, answer, hide)
        for index, choice in enumerate(as_objects(answer.get("choices"))):
            text = REDACTED if self.hides_answer(hide, request) else as_text(choice.get("text"))
            yield f"llm.choices.{index}.completion.text", text
        for index, text in _texts(request.get("prompt")):
            yield f"llm.prompts.{index}.prompt.text", REDACTED if self.hides_prompt(hide) else text


class EmbeddingsContent(JsonContent):
    name, kind = "CreateEmbeddings", "EMBEDDING"
    prompt_flags = JsonContent.prompt_flags | Hide.EMBEDDINGS_TEXT
    answer_flags = Hide.OUTPUTS | Hide.EMBEDDINGS_VECTORS
    non_parameters = ("input",)

    def record_attributes(self, record: Record) -> Attributes:
        yield "embedding.model_name", record.response_model or request_model(record)
        yield from usage_attributes(record)

    def details(self, request: Json, answer: Json, hide: Redaction) -> Attributes:
        yield "embedding.invocation_parameters", self.parameters(request, hide)
        for index, text in _texts(request.get("input")):
            yield (
                f"embedding.embeddings.{index}.embedding.text",
                REDACTED if self.hides_prompt(hide) else text,
            )
        for position, item in enumerate(as_objects(answer.get("data"))):
            vector = REDACTED if self.hides_answer(hide, request) else _vector(item.get("embedding"))
            yield f"embedding.embeddings.{index_of(item, default=position)}.embedding.vector", vector


def _chat_message(fields: Json) -> Message:
    message = Message.read(fields.get("role"), fields.get("content"), fields.get("tool_call_id"))
    message.name = as_text(fields.get("name"))
    reasoning = as_text(fields.get("reasoning_content") or fields.get("reasoning"))
    if reasoning and not message.parts:
        message.parts[0] = Part("reasoning", reasoning)
    for call in as_objects(fields.get("tool_calls")):
        function = as_object(call.get("function") or call.get("custom"))
        message.tool_calls.append(function | {"id": call.get("id")})
    return message


def _texts(value: Any) -> Iterator[tuple[int, str]]:
    """A string or the strings of a list, with their positions. Token ids are left out."""
    return ((index, text) for index, text in enumerate(as_list(value) or [value]) if type(text) is str)


def _vector(embedding: Any) -> list[float] | None:
    try:
        if type(embedding) is str:
            return array("f", base64.b64decode(embedding)).tolist()
        return array("d", as_list(embedding)).tolist() or None
    except (ValueError, TypeError, OverflowError):
        return None
