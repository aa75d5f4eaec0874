"""Mistral's models in their own format, through mistral-common. Each engine reshapes the chat first."""

from typing import Any

import msgspec
import numpy
from mistral_common.protocol.instruct.request import ChatCompletionRequest
from mistral_common.tokens.tokenizers.image import ImageEncoding

from gateway.core.tokens import ChatQuery, Segment
from gateway.tokenization import budget
from gateway.tokenization.chat import request, sglang, vllm
from gateway.tokenization.chat.request import Json, NotReproducedError, Part, RenderedChat, Renderer
from gateway.tokenization.images.processors import TekkenPixtral
from gateway.tokenization.mistral import MistralVocabulary
from gateway.tokenization.styles import Engine
from gateway.tokenization.vocabulary import IdArray, Vocabulary

_ID_LENGTH = 9
_MAX_BYTES = 2**22
"""The library takes seconds and much memory for a larger chat, which no window of Mistral's holds."""
_QUICK_SCHEMA_BYTES = 1024
"""The library validates every schema, which can take 10 ms for each kilobyte."""
_IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


class _PlaceholderEncoder:
    """It stands in for the library's image encoder, which would fetch and decode every image."""

    def __init__(self, image_token: int) -> None:
        self.image_token = image_token

    def __call__(self, content: object) -> ImageEncoding:
        return ImageEncoding(tokens=[self.image_token], image=numpy.empty(0))


class MistralRenderer(Renderer):
    def __init__(self, vocabulary: Vocabulary, engine: Engine) -> None:
        assert isinstance(vocabulary, MistralVocabulary)
        self._library, self._engine = vocabulary.library, engine
        self._image_token = vocabulary.special_id(TekkenPixtral.placeholder)
        instruct = self._library.instruct_tokenizer
        # The library decodes each chat's ids into the deprecated `Tokenized.text`, which doubles its time.
        # The vocabulary decodes with the tokenizer inside this one, and is not affected.
        instruct.decode = lambda *arguments, **options: ""
        if config := getattr(instruct.tokenizer, "image", None):
            instruct.image_encoder = _PlaceholderEncoder(self._image_token or 0)
            self.image_processor = TekkenPixtral.of(
                config.max_image_size, config.image_patch_size, config.spatial_merge_size
            )
        self._takes_settings = getattr(instruct.tokenizer, "model_settings_builder", None) is not None

    def render(self, query: ChatQuery) -> RenderedChat:
        request.require_messages(query)
        if query.size > _MAX_BYTES:
            raise NotReproducedError
        if len(msgspec.json.encode([query.tools, query.extra.get("response_format")])) > _QUICK_SCHEMA_BYTES:
            budget.leave_event_loop()
        return self._render_as_vllm(query) if self._engine == "vllm" else self._render_as_sglang(query)

    def _render_as_vllm(self, query: ChatQuery) -> RenderedChat:
        request.require_generation_prompt_off(query)
        parts = self._encode(
            list(map(_vllm_message, query.messages)),
            list(map(vllm.shape_tool, query.tools or ())),
            query,
            continue_final_message=bool(query.continue_final_message),
            reasoning_effort=query.extra.get("reasoning_effort"),
        )
        return RenderedChat(parts, takes_special_tokens=False)

    def _render_as_sglang(self, query: ChatQuery) -> RenderedChat:
        messages = [sglang.shape_message(message, as_parts=True) for message in query.messages]
        prefill = sglang.take_final_answer(messages, query)
        messages = [message for message in messages if not _is_empty_answer(message)]
        tools, effort = sglang.shape_tools(query), sglang.template_options(query).get("reasoning_effort")
        parts = self._encode(messages, tools or [], query, reasoning_effort=effort)
        # SGLang gives a model with an effort setting a default of its own.
        is_exact = sglang.is_reproduced(query) and not (self._takes_settings and effort is None)
        return RenderedChat([*parts, prefill], exact=is_exact, takes_special_tokens=False)

    def _encode(
        self, messages: list[Json], tools: list[Json], query: ChatQuery, **options: Any
    ) -> list[Part]:
        match query.extra.get("response_format"):
            case {"type": "json_object"} | {"json_schema": {"schema": _}} as response_format:
                options["response_format"] = response_format
        try:
            chat = ChatCompletionRequest.from_openai(messages, tools or None, **options)
            ids = self._library.encode_chat_completion(chat).tokens
        except Exception as error:  # It refuses a chat with errors of every kind, assertions among them.
            raise request.refused_by("Mistral's format", str(error)) from None
        parts: list[Part] = []
        while self.image_processor and self._image_token in ids:
            at = ids.index(self._image_token)
            parts += [Segment(IdArray("I", ids[:at])), TekkenPixtral.placeholder]
            ids = ids[at + 1 :]
        return [*parts, Segment(IdArray("I", ids))]


def _vllm_message(given: Json) -> Json:
    """vLLM passes a message on as it came, but for its ids, which Mistral wants to have nine characters."""
    if len(given) == 2 and type(given.get("content")) is str:
        return given
    message = {name: value for name, value in given.items() if name != "reasoning_content"}
    if (reasoning := vllm.reasoning_of(given)) is not None:
        message["reasoning"] = reasoning
    if isinstance(content := given.get("content"), list):
        message["content"] = [_IMAGE if part.get("type") == "image" else part for part in content]
    if calls := request.tool_calls_of(given):
        message["tool_calls"] = [{**call, "id": str(call.get("id"))[-_ID_LENGTH:]} for call in calls]
    if isinstance(call_id := given.get("tool_call_id"), str):
        message["tool_call_id"] = call_id[-_ID_LENGTH:]
    return message


def _is_empty_answer(message: Json) -> bool:
    content = message["content"]
    text = content if isinstance(content, str) else "".join(part.get("text", "?") for part in content)
    return message["role"] == "assistant" and not message.get("tool_calls") and not text.strip()
