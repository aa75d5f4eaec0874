"""vLLM, whether it generates or only renders."""

from collections.abc import Mapping
from typing import Any

from cachetools import LRUCache
from msgspec import Struct

from gateway.backends.base import Headers
from gateway.backends.engine_metrics import MetricNames
from gateway.backends.engine_tokenizer import (
    SET_A_TOKENIZER,
    EngineTokenizer,
    TokenIds,
    chat_fields,
    from_engine,
)
from gateway.backends.openai_compatible import OpenAICompatible, positive
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError, unsupported
from gateway.core.tokens import ChatQuery, Query, Tokenized
from gateway.tokenization.ids import check_id_range, not_in_vocabulary
from gateway.tokenization.media import has_media
from gateway.tokenization.styles import VLLM
from gateway.tokenization.truncation import truncate
from gateway.wire.http import HttpClient

# Its /tokenize fails with these messages on chats that its generation serves.
_TOOL_CALLS_FAULT = "ValidatorIterator"
"""For Mistral and DeepSeek V4.1."""
_SCHEMA_FAULT = "one kind of structured outputs constraint"
"""For gpt-oss, whose prompt does not hold the schema."""

_LAST_BYTE_ID = 255
"""No text model has fewer tokens than there are bytes."""


class Vllm(OpenAICompatible):
    provider = "vllm"
    render_style = VLLM
    is_engine = always_tokenizes = True
    metric_names = MetricNames(
        "vllm", "num_requests_running", "num_requests_waiting", "kv_cache_usage_perc", "cache_config_info"
    )
    max_tokens_fields = {}  # noqa: RUF012
    """It already chooses between the two fields as the gateway does."""

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.tokenizer = VllmTokenizer(self, detokenize_options={})


class _Tokens(Struct):
    tokens: TokenIds
    count: int | None = None
    max_model_len: Any = None
    token_strs: list[str] | None = None


class _Rendered(Struct):
    token_ids: TokenIds
    features: dict[str, Any] | None = None


class _Text(Struct):
    prompt: str | None = None
    text: str | None = None


def _as_generation_reads(message: dict[str, Any]) -> dict[str, Any]:
    """Generation takes `reasoning_content` for `reasoning`, but /tokenize reads only the latter."""
    if message.get("reasoning_content") is None or message.get("reasoning") is not None:
        return message
    return {**message, "reasoning": message["reasoning_content"]}


class VllmTokenizer(EngineTokenizer):
    """For vLLM, and for servers that copy its token routes."""

    def __init__(self, backend: OpenAICompatible, detokenize_options: Mapping[str, bool]) -> None:
        super().__init__(backend)
        self._detokenize_options = detokenize_options
        self._highest_valid_id = LRUCache[str, int](maxsize=256)

    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized:
        if isinstance(query, ChatQuery):
            fields = {**chat_fields(query), "messages": list(map(_as_generation_reads, query.messages))}
        else:
            fields = {"prompt": query.prompt}
            if query.add_special_tokens is not None:
                fields["add_special_tokens"] = query.add_special_tokens
        if query.return_token_strs:
            fields["return_token_strs"] = True
        try:
            answer = await self._call("/tokenize", _Tokens, {"model": model, **fields}, headers)
        except GatewayError as error:
            if isinstance(query, ChatQuery) and _TOOL_CALLS_FAULT in error.message:
                return await self._render_chat(query, "tool calls, and cannot tokenize them", model, headers)
            if _SCHEMA_FAULT not in error.message or fields.pop("response_format", None) is None:
                raise
            answer = await self._call("/tokenize", _Tokens, {"model": model, **fields}, headers)
        if answer.count is None and not answer.tokens:
            raise self._not_compatible("/tokenize")
        if query.return_token_strs and answer.token_strs is None:
            raise self._unsupported("give token strings", "return_token_strs")
        self._record_valid(max(answer.tokens[:1024], default=0), model)  # A sample is enough.
        window = positive(answer.max_model_len)
        result = from_engine(query, answer.tokens, token_strs=answer.token_strs, max_model_len=window)
        if isinstance(query, ChatQuery):
            truncate(result, query, None)  # Generation truncates for most models, but not for gpt-oss.
        return result

    async def render(self, query: Query, model: str, headers: Headers) -> Tokenized:
        # The render route is off on a server that generates, and refuses tools on one that does not.
        # For text, /tokenize gives the same ids on both.
        if not isinstance(query, ChatQuery) or not has_media(query):
            return await self.tokenize(query, model, headers)
        return await self._render_chat(query, "images", model, headers)

    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str:
        if skip_special_tokens:
            raise self._unsupported("leave special tokens out", "skip_special_tokens")
        check_id_range(tokens)
        await self._check_in_vocabulary(max(tokens, default=0), model, headers)
        return await self._decode(tokens, model, headers)

    async def info(self, model: str, headers: Headers) -> dict[str, Any]:
        try:
            return await self._call("/tokenizer_info", dict[str, Any], None, headers)
        except GatewayError as error:
            if error.is_unsupported:
                raise unsupported(f"{error} Or start vLLM with --enable-tokenizer-info-endpoint.") from None
            raise

    async def _reported_origin(self, model: str) -> object:
        return (await self.info(model, {})).get("name_or_path")

    async def _render_chat(self, query: ChatQuery, what: str, model: str, headers: Headers) -> Tokenized:
        body = {"model": model, **chat_fields(query)}
        try:
            answer = await self._call("/v1/chat/completions/render", _Rendered, body, headers)
        except GatewayError as error:
            if error.status != 403:
                raise
            message = f"The backend {self._backend.name!r} does not render {what}: {error.message}"
            raise unsupported(message) from None
        return from_engine(query, answer.token_ids, features=answer.features)

    async def _decode(self, tokens: list[int], model: str, headers: Headers) -> str:
        body = {"model": model, "tokens": tokens, **self._detokenize_options}
        answer = await self._call("/detokenize", _Text, body, headers)
        text = answer.text if answer.prompt is None else answer.prompt
        if text is None:
            raise self._not_compatible("/detokenize")
        return text

    async def _check_in_vocabulary(self, token: int, model: str, headers: Headers) -> None:
        """vLLM silently drops an id beyond its vocabulary. Decoding that id alone shows it."""
        if token <= self._highest_valid_id.get(model, _LAST_BYTE_ID):
            return
        try:
            text = await self._decode([token, token], model, headers)  # A decoder may strip a lone space.
        except GatewayError as error:
            if error.fault in ("connect", "first_byte", "broken"):
                raise
            return  # The real call will be refused too, with a message about the client's own ids.
        if not text:
            raise not_in_vocabulary(token)
        self._record_valid(token, model)

    def _record_valid(self, token: int, model: str) -> None:
        self._highest_valid_id[model] = max(token, self._highest_valid_id.get(model, _LAST_BYTE_ID))

    def _not_compatible(self, route: str) -> GatewayError:
        return unsupported(
            f"The backend {self._backend.name!r} does not answer {route} as vLLM does. {SET_A_TOKENIZER} "
            "Or, if it is llama.cpp, give it `type: llamacpp`."
        )
