"""Chat, Messages, Responses, completions and embeddings. Only what the gateway acts on is checked."""

from collections.abc import Iterable
from typing import Any

from msgspec import Raw

from gateway.core.errors import invalid_request, unsupported
from gateway.core.tokens import PromptQuery
from gateway.counting.prompts import Prompt, conversation
from gateway.endpoints.base import GenerationEndpoint
from gateway.endpoints.span_content.anthropic import MessagesContent
from gateway.endpoints.span_content.openai import ChatContent, CompletionContent, EmbeddingsContent
from gateway.endpoints.span_content.responses import ResponsesContent
from gateway.protocols.anthropic.client import MessagesClient
from gateway.protocols.anthropic.errors import error_body as anthropic_error_body
from gateway.protocols.fields import Fields
from gateway.protocols.openai.client import OpenAIChatClient
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.protocols.responses.client import ResponsesClient
from gateway.routing.affinity import chat_opening, prompt_opening
from gateway.wire.json_object import JsonObject

MAX_PROMPTS = 16384
"""In one completions or embeddings request. OpenAI takes 2,048."""

_CHAT_CLIENT, _MESSAGES_CLIENT, _RESPONSES_CLIENT = OpenAIChatClient(), MessagesClient(), ResponsesClient()
_CHOICE_FIELDS = ("n", "best_of", "n_cmpl")
_TOOL_FIELDS = frozenset({"tools", "tool_choice", "parallel_tool_calls"})


class _Conversation(GenerationEndpoint):
    generates_text = True

    def prompts(self, payload: Payload) -> list[Prompt]:
        return [conversation(payload.request, payload)]


class Chat(_Conversation):
    counted_fields = _TOOL_FIELDS | {
        *("messages", "documents", "response_format", "reasoning_effort", "chat_template"),
        *("chat_template_kwargs", "add_special_tokens", "add_generation_prompt", "continue_final_message"),
    }
    output_field = "choices"

    def parse(self, body: JsonObject) -> Request:
        _require_messages(body)
        fields = Fields(body)
        for name in body.names() & ("max_tokens", "max_completion_tokens"):
            fields.integer(name)
        return Request(Api.CHAT, body, _streams(fields), _choices(body), _CHAT_CLIENT)

    def opening(self, body: JsonObject) -> Iterable[Raw]:
        return chat_opening(Raw(b"null"), body.raw("messages"))


class Messages(_Conversation):
    counted_fields = _TOOL_FIELDS | {"messages", "system", "thinking", "output_config", "output_format"}
    output_field = "content"

    def parse(self, body: JsonObject) -> Request:
        _require_messages(body)
        fields = Fields(body)
        fields.integer("max_tokens")
        return Request(Api.MESSAGES, body, _streams(fields), translator=_MESSAGES_CLIENT)

    def opening(self, body: JsonObject) -> Iterable[Raw]:
        return chat_opening(body.raw("system"), body.raw("messages"))


class Responses(_Conversation):
    counted_fields = _TOOL_FIELDS | {"input", "instructions", "reasoning", "text"}
    output_field = "output"

    def parse(self, body: JsonObject) -> Request:
        fields = Fields(body)
        fields.integer("max_output_tokens")
        return Request(Api.RESPONSES, body, _streams(fields), translator=_RESPONSES_CLIENT)

    def opening(self, body: JsonObject) -> Iterable[Raw]:
        return chat_opening(body.raw("instructions"), body.raw("input"))

    def may_truncate(self, body: JsonObject) -> bool:
        return super().may_truncate(body) or body.get("truncation") == "auto"

    def check_meterable(self, payload: Payload) -> None:
        if payload.body.get("background"):
            message = "A background response reports no usage, and this key's use is limited."
            raise unsupported(message, "background")


class Completions(GenerationEndpoint):
    generates_text = True
    counted_fields = frozenset({"prompt", "add_special_tokens"})
    output_field = "choices"

    def parse(self, body: JsonObject) -> Request:
        fields = Fields(body)
        fields.integer("max_tokens")
        prompts = _batch_size(body, "prompt")
        return Request(Api.COMPLETIONS, body, _streams(fields), _choices(body) * prompts, prompts=prompts)

    def prompts(self, payload: Payload) -> list[Prompt]:
        return _read_batch(payload, "prompt")

    def opening(self, body: JsonObject) -> Iterable[bytes]:
        return prompt_opening(body.raw("prompt"))

    def check_meterable(self, payload: Payload) -> None:
        # Engines differ in how many prompts they make of any other shape.
        if payload.request.body.get("prompt") is not None:
            self.prompts(payload)


class Embeddings(GenerationEndpoint):
    counted_fields = frozenset({"input", "add_special_tokens"})
    output_field = None

    def parse(self, body: JsonObject) -> Request:
        _batch_size(body, "input")
        return Request(Api.EMBEDDINGS, body, choices=0)

    def prompts(self, payload: Payload) -> list[Prompt]:
        return _read_batch(payload, "input")

    def opening(self, body: JsonObject) -> Iterable[Raw]:
        return [body.raw("input")]  # There are no later turns, so this only spreads the requests.

    def may_truncate(self, body: JsonObject) -> bool:
        return True  # Each backend cuts or splits them by its own rules.


def as_batch(prompt: Any) -> list[Any]:
    """OpenAI's `prompt` and `input` are a text, a list of ids, or a list of either."""
    return prompt if isinstance(prompt, list) and prompt and not isinstance(prompt[0], int) else [prompt]


def _batch_size(body: JsonObject, name: str) -> int:
    size = len(as_batch(body.get(name))) if _is_list(body, name) else 1
    if size > MAX_PROMPTS:
        raise invalid_request(f"{name} has {size} items, and the limit is {MAX_PROMPTS}.", name)
    return size


def _read_batch(payload: Payload, name: str) -> list[Prompt]:
    body = payload.body if payload.codec.api is payload.request.api else payload.request.body
    batch, special = as_batch(body.get(name)), Fields(body).flag("add_special_tokens")
    if {str}.issuperset(map(type, batch)):
        return [PromptQuery(prompt=text, add_special_tokens=special) for text in batch]
    if all(type(ids) is list and {int}.issuperset(map(type, ids)) for ids in batch):
        return batch
    message = f"To be counted, {name} must be a string, a list of token ids, or a list of one of those."
    raise unsupported(message, name)


def _require_messages(body: JsonObject) -> None:
    if not _is_list(body, "messages"):
        raise invalid_request("messages is required, and must be a list.", "messages")


def _is_list(body: JsonObject, name: str) -> bool:
    return memoryview(body.raw(name))[0] == ord("[")


def _streams(fields: Fields) -> bool:
    if stream := fields.flag("stream"):
        fields.mapping("stream_options")
    return bool(stream)


def _choices(body: JsonObject) -> int:
    """How many answers the model generates for each prompt."""
    choices = 1
    for name in body.names() & _CHOICE_FIELDS:
        if (value := Fields(body).integer(name)) is not None and value < 1:
            raise invalid_request(f"{name} must be at least 1.", name)
        choices = max(choices, value or 1)
    return choices


CHAT = Chat("/v1/chat/completions", "chat", Api.CHAT, span_content=ChatContent())
MESSAGES = Messages("/v1/messages", "chat", Api.MESSAGES, anthropic_error_body, MessagesContent())
RESPONSES = Responses("/v1/responses", "chat", Api.RESPONSES, span_content=ResponsesContent())
COMPLETIONS = Completions(
    "/v1/completions", "text_completion", Api.COMPLETIONS, span_content=CompletionContent()
)
EMBEDDINGS = Embeddings("/v1/embeddings", "embeddings", Api.EMBEDDINGS, span_content=EmbeddingsContent())
