"""The span content of the token routes. OpenInference has no convention for them, so these follow Envoy's."""

from gateway.endpoints.span_content.base import JsonContent, request_model
from gateway.endpoints.span_content.json_access import Json, as_list
from gateway.telemetry.record import Record
from gateway.telemetry.redaction import Hide, Redaction
from gateway.telemetry.span_content import Attributes


class _TokenContent(JsonContent):
    kind = "TOKEN_COUNTER"

    def record_attributes(self, record: Record) -> Attributes:
        yield "llm.model_name", record.response_model or request_model(record)
        yield "llm.system", "openai"
        if results := record.tokenized:
            yield "tokenize.token_count", sum(each.count for each in results)
            yield "tokenize.max_model_len", results[0].max_model_len or None
            yield "tokenize.tokens_returned", sum(len(each.tokens or ()) for each in results) or None
            yield "tokenize.token_strings_returned", sum(len(r.token_strs or ()) for r in results) or None


class TokenizeContent(_TokenContent):
    name = "Tokenize"
    prompt_flags = JsonContent.prompt_flags | Hide.PROMPTS | Hide.INPUT_MESSAGES
    answer_flags = Hide.OUTPUTS

    def __init__(self, always_chat: bool = False) -> None:
        """`always_chat` is for an API whose `prompt` field is not text to tokenize."""
        self._always_chat = always_chat

    def details(self, request: Json, answer: Json, hide: Redaction) -> Attributes:
        if not request:
            return
        is_chat = self._always_chat or request.get("prompt") is None
        yield "tokenize.request_type", "chat" if is_chat else "completion"
        defaults: dict[str, bool | None] = {"add_special_tokens": not is_chat, "return_token_strs": None}
        if is_chat:
            defaults |= {"add_generation_prompt": True, "continue_final_message": False}
            messages = as_list(request.get("messages") or request.get("input"))
            yield "tokenize.message_count", len(messages) or None
        for name, default in defaults.items():
            value = request.get(name)
            yield f"tokenize.{name}", value if type(value) is bool else default


class DetokenizeContent(_TokenContent):
    """The ids and the text say the same, so a flag that hides either hides both."""

    name = "Detokenize"
    prompt_flags = JsonContent.prompt_flags | JsonContent.answer_flags | Hide.PROMPTS
    answer_flags = prompt_flags | Hide.CHOICES
