"""vLLM, whether it generates or only renders."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from gateway.backends.base import Headers
from gateway.backends.engine import (
    SET_A_TOKENIZER,
    Engine,
    TokenIds,
    chat_fields,
    engine_codecs,
    from_engine,
    positive,
)
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError, unsupported
from gateway.core.tokens import ChatQuery, Query, Tokenized
from gateway.protocols.request import Api
from gateway.tokenization.ids import check_id_range, not_in_vocabulary
from gateway.tokenization.media import has_media
from gateway.wire.http import HttpClient

_LAST_BYTE_ID = 255
"""No text model has fewer tokens than there are bytes."""
_MAX_REMEMBERED_MODELS = 256
_IDS_LOOKED_AT = 1024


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


class VllmCompatible(Engine):
    """A server with vLLM's token routes."""

    detokenize_options: Mapping[str, bool] = {"skip_special_tokens": False}
    """vLLM always keeps special tokens, but servers that copy its routes drop them unless told."""

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self._highest_known_id: dict[str, int] = {}

    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized:
        if isinstance(query, ChatQuery):
            fields = chat_fields(query)
        else:
            fields = {"prompt": query.prompt}
            if query.add_special_tokens is not None:
                fields["add_special_tokens"] = query.add_special_tokens
        if query.return_token_strs:
            fields["return_token_strs"] = True
        answer = await self.ask("/tokenize", {"model": model, **fields}, _Tokens, headers)
        if answer.count is None and not answer.tokens:
            raise self._not_compatible("/tokenize")
        if query.return_token_strs and answer.token_strs is None:
            raise self.cannot("give token strings", "return_token_strs")
        self._note_known(max(answer.tokens[:_IDS_LOOKED_AT], default=0), model)
        window = positive(answer.max_model_len)
        return from_engine(query, answer.tokens, token_strs=answer.token_strs, max_model_len=window)

    async def render(self, query: Query, model: str, headers: Headers) -> Tokenized:
        # The render route is off on a server that generates, and refuses tools on one that does not.
        # For text, /tokenize gives the same ids on both.
        if not isinstance(query, ChatQuery) or not has_media(query):
            return await self.tokenize(query, model, headers)
        body = {"model": model, **chat_fields(query)}
        try:
            answer = await self.ask("/v1/chat/completions/render", body, _Rendered, headers)
        except GatewayError as error:
            if error.status != 403:
                raise
            raise unsupported(f"The backend {self.name!r} does not render images: {error.message}") from None
        return from_engine(query, answer.token_ids, features=answer.features)

    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str:
        if skip_special_tokens:
            raise self.cannot("leave special tokens out", "skip_special_tokens")
        check_id_range(tokens)
        await self._check_known(max(tokens, default=0), model, headers)
        return await self._decode(tokens, model, headers)

    async def tokenizer_info(self, model: str, headers: Headers) -> dict[str, Any]:
        try:
            return await self.ask("/tokenizer_info", None, dict[str, Any], headers)
        except GatewayError as error:
            if error.is_unsupported:
                raise unsupported(f"{error} Or start vLLM with --enable-tokenizer-info-endpoint.") from None
            raise

    async def _decode(self, tokens: list[int], model: str, headers: Headers) -> str:
        body = {"model": model, "tokens": tokens, **self.detokenize_options}
        answer = await self.ask("/detokenize", body, _Text, headers)
        text = answer.text if answer.prompt is None else answer.prompt
        if text is None:
            raise self._not_compatible("/detokenize")
        return text

    async def _check_known(self, token: int, model: str, headers: Headers) -> None:
        """vLLM drops an id beyond its vocabulary without a word, which shows when it is decoded alone."""
        if token <= self._highest_known_id.get(model, _LAST_BYTE_ID):
            return
        try:
            text = await self._decode([token, token], model, headers)  # A decoder may strip a lone space.
        except GatewayError as error:
            if error.fault in ("connect", "first_byte", "broken"):
                raise
            return  # A server that objects will do so again, in terms of the client's own request.
        if not text:
            raise not_in_vocabulary(token)
        self._note_known(token, model)

    def _note_known(self, token: int, model: str) -> None:
        known = self._highest_known_id
        if len(known) >= _MAX_REMEMBERED_MODELS:
            known.clear()
        known[model] = max(token, known.get(model, _LAST_BYTE_ID))

    def _not_compatible(self, route: str) -> GatewayError:
        return unsupported(
            f"The backend {self.name!r} does not answer {route} as vLLM does. {SET_A_TOKENIZER} "
            "Or, if it is llama.cpp, give it `type: llamacpp`."
        )


class Vllm(VllmCompatible):
    provider = "vllm"
    always_tokenizes = True
    codecs = engine_codecs()
    detokenize_options: Mapping[str, bool] = {}
    max_tokens_fields: Mapping[Api | None, Sequence[str]] = {}
    """It chooses between the two fields just as the gateway does."""
