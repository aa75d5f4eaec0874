"""llama.cpp's `llama-server`."""

import re
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from gateway.backends.base import Headers, ModelInfo
from gateway.backends.engine import (
    OneModelEngine,
    TokenIds,
    chat_fields,
    engine_codecs,
    from_engine,
    positive,
)
from gateway.core.errors import GatewayError, invalid_request
from gateway.core.tokens import ChatQuery, Query, Tokenized
from gateway.protocols.codec import BackendCodec
from gateway.protocols.openai.relay import OpenAIRelay
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.tokenization.chat.final_message import check_for_llamacpp
from gateway.tokenization.ids import check_id_range
from gateway.tokenization.styles import LLAMACPP
from gateway.wire.http import HttpResponse
from gateway.wire.json_object import JsonObject

_BAD_ID = re.compile(r"vector(::_M_range_check.*)?")
"""The C++ library's words for an index out of range: the short form is macOS's."""
_BAD_INPUT = re.compile(
    r"^\[json\.exception\.|^Failed to parse (messages|tools|tool call arguments)|^Cannot use both"
    r"|input is not supported|is too large to process|Jinja Exception"
)
"""What it says, with a 500, of a request that no retry will mend."""
_FIELD_OF_IDS: dict[Api | None, str] = {Api.COMPLETIONS: "prompt", Api.EMBEDDINGS: "input"}


class _Tokens(Struct):
    tokens: TokenIds


class _Piece(Struct):
    id: int
    piece: str | list[int]

    def text(self) -> str:
        """A piece that is no whole character comes as bytes, which are spelled as SentencePiece does."""
        return self.piece if isinstance(self.piece, str) else "".join(f"<0x{b:02X}>" for b in self.piece)


class _Pieces(Struct):
    tokens: list[_Piece]


class _Prompt(Struct):
    prompt: str


class _Text(Struct):
    content: str


class _Defaults(Struct):
    n_ctx: Any = None


class _Properties(Struct):
    chat_template: str | None = None
    bos_token: str | None = None
    eos_token: str | None = None
    default_generation_settings: _Defaults | None = None


def _relay(api: Api) -> BackendCodec:
    relay = OpenAIRelay(api, usage_per_choice=True)
    relay.max_tokens_paths = (("n_predict",), ("max_completion_tokens",), ("max_tokens",))
    return relay


class LlamaCpp(OneModelEngine):
    provider = "llamacpp"
    codecs = engine_codecs() | {api: _relay(api) for api in (Api.CHAT, Api.COMPLETIONS)}
    render_style = LLAMACPP
    always_tokenizes = True
    max_tokens_fields = {  # noqa: RUF012
        Api.CHAT: ("max_completion_tokens", "max_tokens", "n_predict"),
        Api.COMPLETIONS: ("max_tokens", "max_completion_tokens", "n_predict"),
    }

    def adjust(self, payload: Payload) -> JsonObject:
        body = payload.body
        if "n_cmpl" in body and body.get("n_cmpl") not in (None, body.get("n") or 1):
            raise invalid_request("Give the number of choices as n, not as n_cmpl.", "n_cmpl")
        if field := _FIELD_OF_IDS.get(payload.codec.api):
            _check_prompt_ids(body, field)
        return super().adjust(payload)

    def read_error(self, response: HttpResponse, body: bytes) -> GatewayError:
        """It answers bad input with a 500, which would be retried and held against the server."""
        error = super().read_error(response, body)
        if error.status != 500:
            return error
        if _BAD_ID.fullmatch(error.message):
            error.message, error.param = "A token id is not in the vocabulary.", "tokens"
        elif not _BAD_INPUT.search(error.message):
            return error
        error.status, error.code, error.type = 400, "invalid_request", None
        return error

    async def models(self) -> list[ModelInfo] | None:
        models = await super().models()
        try:
            # The list needs no key, and in older builds has no context size.
            defaults = (await self.ask("/props", None, _Properties, {})).default_generation_settings
        except GatewayError as error:
            if error.status == 401:
                raise
            return models
        for model in models or ():
            model.context_window = model.context_window or positive(defaults and defaults.n_ctx)
        return models

    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized:
        # Generation adds special tokens to a chat too, having cut the template's own BOS.
        add_special = query.add_special_tokens is not False
        if isinstance(query, ChatQuery):
            text = await self._apply_template(query, model, headers)
            if not add_special:
                text = await self._cut_bos(model, headers) + text
        else:
            text = query.prompt
        body = {"model": model, "content": text, "add_special": add_special}
        if query.return_token_strs:
            pieces = (await self.ask("/tokenize", {**body, "with_pieces": True}, _Pieces, headers)).tokens
            tokens, strings = [piece.id for piece in pieces], [piece.text() for piece in pieces]
        else:
            tokens, strings = (await self.ask("/tokenize", body, _Tokens, headers)).tokens, None
        return from_engine(query, tokens, token_strs=strings, max_model_len=await self.recent_window(model))

    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str:
        if skip_special_tokens:
            raise self.cannot("leave special tokens out", "skip_special_tokens")
        check_id_range(tokens)
        return (await self.ask("/detokenize", {"model": model, "tokens": tokens}, _Text, headers)).content

    async def tokenizer_info(self, model: str, headers: Headers) -> dict[str, Any]:
        properties = await self._properties(model, headers)
        return {
            "tokenizer_class": "llama.cpp",
            "bos_token": properties.bos_token or None,
            "eos_token": properties.eos_token or None,
            "chat_template": properties.chat_template or None,
        }

    async def _properties(self, model: str, headers: Headers) -> _Properties:
        return await self.ask(f"/props?model={quote(model, safe='')}", None, _Properties, headers)

    async def _apply_template(self, query: ChatQuery, model: str, headers: Headers) -> str:
        self.require_plain_chat(query)
        check_for_llamacpp(query)
        body = {"model": model, **chat_fields(query)}
        return (await self.ask("/apply-template", body, _Prompt, headers)).prompt

    async def _cut_bos(self, model: str, headers: Headers) -> str:
        """What /apply-template removed: the template's leading BOS, if the tokenizer adds one."""
        body = {"model": model, "content": "", "add_special": True}
        if not (await self.ask("/tokenize", body, _Tokens, headers)).tokens:
            return ""
        properties = await self._properties(model, headers)
        bos, template = properties.bos_token or "", properties.chat_template or ""
        return bos if "bos_token" in template or template.startswith(bos) else ""


def _check_prompt_ids(body: JsonObject, field: str) -> None:
    """A list holds texts, ids, or lists of both."""
    if memoryview(body.raw(field))[0] == ord("["):
        items = body.get(field)
        for sequence in (items, *(item for item in items if type(item) is list)):
            check_id_range([item for item in sequence if type(item) is int], field)
