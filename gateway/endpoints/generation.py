"""Chat, completions, embeddings, Messages and Responses. Only what the gateway acts on is checked."""

from gateway.core.errors import invalid_request
from gateway.counting.prompts import as_batch
from gateway.endpoints.base import GenerationEndpoint
from gateway.endpoints.span_content.anthropic import MessagesContent
from gateway.endpoints.span_content.openai import ChatContent, CompletionContent, EmbeddingsContent
from gateway.endpoints.span_content.responses import ResponsesContent
from gateway.protocols.anthropic.client import MessagesClient
from gateway.protocols.anthropic.errors import error_body as anthropic_error_body
from gateway.protocols.fields import Fields
from gateway.protocols.openai.client import OpenAIChatClient
from gateway.protocols.request import Api, Request
from gateway.protocols.responses.client import ResponsesClient
from gateway.wire.json_object import JsonObject

_CHAT_CLIENT, _MESSAGES_CLIENT, _RESPONSES_CLIENT = OpenAIChatClient(), MessagesClient(), ResponsesClient()


def parse_chat(body: JsonObject) -> Request:
    _require_messages(body)
    fields = Fields(body)
    for name in body.names() & ("max_tokens", "max_completion_tokens"):
        fields.integer(name)
    return Request(Api.CHAT, body, _streams(fields), _at_least_one(fields, "n"), _CHAT_CLIENT)


def parse_completion(body: JsonObject) -> Request:
    fields = Fields(body)
    fields.integer("max_tokens")
    each = max(_at_least_one(fields, "n"), _at_least_one(fields, "best_of"))
    prompts = len(as_batch(body.get("prompt"))) if _is_list(body, "prompt") else 1
    return Request(Api.COMPLETIONS, body, _streams(fields), each * prompts)


def parse_embeddings(body: JsonObject) -> Request:
    return Request(Api.EMBEDDINGS, body, choices=0)


def parse_messages(body: JsonObject) -> Request:
    _require_messages(body)
    fields = Fields(body)
    fields.integer("max_tokens")
    return Request(Api.MESSAGES, body, _streams(fields), translator=_MESSAGES_CLIENT)


def parse_responses(body: JsonObject) -> Request:
    fields = Fields(body)
    fields.integer("max_output_tokens")
    return Request(Api.RESPONSES, body, _streams(fields), translator=_RESPONSES_CLIENT)


def _require_messages(body: JsonObject) -> None:
    if not _is_list(body, "messages"):
        raise invalid_request("messages is required, and must be a list.", "messages")


def _is_list(body: JsonObject, name: str) -> bool:
    return memoryview(body.raw(name))[0] == ord("[")


def _streams(fields: Fields) -> bool:
    if stream := fields.flag("stream"):
        fields.mapping("stream_options")
    return bool(stream)


def _at_least_one(fields: Fields, name: str) -> int:
    value = fields.integer(name)
    if value is not None and value < 1:
        raise invalid_request(f"{name} must be at least 1.", name)
    return value or 1


CHAT = GenerationEndpoint("/v1/chat/completions", "chat", Api.CHAT, parse_chat, ChatContent())
COMPLETIONS = GenerationEndpoint(
    "/v1/completions", "text_completion", Api.COMPLETIONS, parse_completion, CompletionContent()
)
EMBEDDINGS = GenerationEndpoint(
    "/v1/embeddings", "embeddings", Api.EMBEDDINGS, parse_embeddings, EmbeddingsContent()
)
MESSAGES = GenerationEndpoint(
    "/v1/messages", "chat", Api.MESSAGES, parse_messages, MessagesContent(), anthropic_error_body
)
RESPONSES = GenerationEndpoint("/v1/responses", "chat", Api.RESPONSES, parse_responses, ResponsesContent())
