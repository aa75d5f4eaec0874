"""The span content of requests that generate text, and the messages of a conversation in any API.

The translators' readers are not used here, because they refuse what they cannot translate and rename roles.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Literal, Self

from msgspec import Struct

from gateway.endpoints.span_content.base import IMAGE_TYPES, JsonContent, request_model, usage_attributes
from gateway.endpoints.span_content.json_access import Json, as_object, as_objects, as_text, to_json
from gateway.protocols.openai.usage import count_in
from gateway.telemetry.record import Record
from gateway.telemetry.redaction import REDACTED, Hide, Redaction
from gateway.telemetry.span_content import Attributes

# OpenInference's `llm.system` and `llm.provider` for each of OpenTelemetry's provider names.
_SYSTEM_AND_PROVIDER: dict[str | None, tuple[str, str]] = {
    "anthropic": ("anthropic", "anthropic"),
    "azure.ai.openai": ("openai", "azure"),
    "gcp.gemini": ("vertexai", "google"),
    "gcp.vertex_ai": ("vertexai", "google"),
    "aws.bedrock": ("amazon", "aws"),
}


class Part(Struct):
    type: Literal["text", "image", "reasoning"]
    value: str
    """The text, or the image's URL."""


class Message(Struct):
    role: str
    content: str = ""
    parts: dict[int, Part] = {}
    """By position in the message. Parts of other types leave gaps."""
    tool_calls: list[Json] = []
    """Each has `id`, `name`, and `arguments` or `input`."""
    tool_call_id: str = ""
    name: str = ""

    @classmethod
    def read(cls, role: Any, content: Any, tool_call_id: Any = "") -> Self:
        """`content` is a string or a list of parts."""
        parts = {i: part for i, block in enumerate(as_objects(content)) if (part := _read_part(block))}
        return cls(as_text(role), as_text(content), parts, tool_call_id=as_text(tool_call_id))

    def join_text(self) -> Self:
        """Move text parts into the content, which is where viewers and evaluators look for an answer."""
        parts = self.parts.values()
        self.content += "".join(part.value for part in parts if part.type == "text")
        self.parts = dict(enumerate(part for part in parts if part.type != "text"))
        return self


class GenerationContent(JsonContent, ABC):
    kind = "LLM"
    system = "openai"
    """`llm.system` for a request that reached no backend."""

    @abstractmethod
    def finish_reason(self, answer: Json) -> Any: ...

    def record_attributes(self, record: Record) -> Attributes:
        default = "openai" if record.provider else self.system, record.provider
        system, provider = _SYSTEM_AND_PROVIDER.get(record.provider, default)
        yield "llm.model_name", record.response_model or request_model(record)
        yield "llm.system", system
        yield "llm.provider", provider
        yield "llm.request.model_name", request_model(record)
        yield "llm.response.model_name", record.response_model
        yield from usage_attributes(record)

    def details(self, request: Json, answer: Json, hide: Redaction) -> Attributes:
        yield "llm.finish_reason", as_text(self.finish_reason(answer)) or None
        yield "llm.invocation_parameters", self.parameters(request, hide)
        for side in "prompt", "completion":
            counts = as_object(answer.get("usage")).get(f"{side}_tokens_details")
            yield f"llm.token_count.{side}_details.audio", count_in(counts, "audio_tokens")


class ConversationContent(GenerationContent):
    name = "ChatCompletion"
    prompt_flags = JsonContent.prompt_flags | Hide.INPUT_MESSAGES
    answer_flags = JsonContent.answer_flags | Hide.OUTPUT_MESSAGES

    @abstractmethod
    def input_messages(self, request: Json) -> Iterable[Message]: ...

    @abstractmethod
    def output_messages(self, answer: Json) -> Iterable[Message]:
        """One message for each choice."""

    def details(self, request: Json, answer: Json, hide: Redaction) -> Attributes:
        yield from super().details(request, answer, hide)
        if answer and not hide.any(Hide.OUTPUTS | Hide.OUTPUT_MESSAGES):
            mask = self.hides_answer(hide, request)
            for index, message in enumerate(self.output_messages(answer)):
                yield from _attributes(f"llm.output_messages.{index}.message", message, mask, hide)
        if not hide.any(Hide.INPUTS | Hide.LLM_TOOLS):
            for index, tool in enumerate(as_objects(request.get("tools"))):
                yield f"llm.tools.{index}.tool.json_schema", to_json(tool)
        if not hide.any(Hide.INPUTS | Hide.INPUT_MESSAGES):
            mask = self.hides_prompt(hide)
            for index, message in enumerate(self.input_messages(request)):
                yield from _attributes(f"llm.input_messages.{index}.message", message, mask, hide)


def _read_part(block: Json) -> Part | None:
    kind = block.get("type")
    if kind in ("text", "input_text", "output_text", "refusal"):
        return Part("text", as_text(block.get("text") or block.get("refusal")))
    if kind in ("thinking", "reasoning_text", "summary_text"):
        return Part("reasoning", as_text(block.get("thinking") or block.get("text")))
    if kind not in IMAGE_TYPES:
        return None
    image = block.get("image_url") or block.get("source")
    if data := as_text(as_object(image).get("data")):
        return Part("image", f"data:{as_text(as_object(image).get('media_type'))};base64,{data}")
    return Part("image", as_text(image) or as_text(as_object(image).get("url")))


def _attributes(prefix: str, message: Message, mask: bool, hide: Redaction) -> Attributes:
    yield f"{prefix}.role", message.role or None
    if message.content:
        yield f"{prefix}.content", REDACTED if mask else message.content
    yield f"{prefix}.tool_call_id", message.tool_call_id or None
    yield f"{prefix}.name", message.name or None
    for index, part in message.parts.items():
        content = f"{prefix}.contents.{index}.message_content"
        yield f"{content}.type", part.type
        if part.type == "image":
            too_long = part.value.startswith("data:") and len(part.value) > hide.max_image_length
            yield f"{content}.image.image.url", REDACTED if too_long else part.value or None
        else:
            yield f"{content}.text", REDACTED if mask else part.value
    for index, call in enumerate(message.tool_calls):
        name = f"{prefix}.tool_calls.{index}.tool_call"
        arguments = call.get("arguments", call.get("input", ""))
        yield f"{name}.id", as_text(call.get("id")) or None
        yield f"{name}.function.name", as_text(call.get("name")) or None
        yield (
            f"{name}.function.arguments",
            arguments or None if type(arguments) is str else to_json(arguments),
        )
