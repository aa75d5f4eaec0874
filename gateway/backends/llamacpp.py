"""llama.cpp's `llama-server`."""

import re
from typing import Any
from urllib.parse import quote

from msgspec import Struct

from gateway.backends.base import Headers, ModelInfo
from gateway.backends.client import ApiProfile
from gateway.backends.engine_metrics import MetricNames
from gateway.backends.engine_tokenizer import EngineTokenizer, Tokens, chat_fields, from_engine
from gateway.backends.openai_compatible import ENGINE_CODECS, OpenAICompatible, positive
from gateway.config.schema import BackendSettings, BodyEdits
from gateway.core.errors import GatewayError, invalid_request
from gateway.core.tokens import ChatQuery, Query, Tokenized
from gateway.protocols.codec import BackendCodec
from gateway.protocols.errors import read_error
from gateway.protocols.openai.relay import OpenAIRelay
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.tokenization.chat.final_message import check_for_llamacpp
from gateway.tokenization.ids import check_id_range
from gateway.tokenization.styles import LLAMACPP
from gateway.wire.http import HttpClient, HttpResponse
from gateway.wire.json_object import JsonObject

_BAD_ID = re.compile(r"vector(::_M_range_check.*)?")
"""The C++ library's words for an index out of range: the short form is macOS's."""
_BAD_INPUT = re.compile(
    r"^\[json\.exception\.|^Failed to parse (messages|tools|tool call arguments)|^Cannot use both"
    r"|input is not supported|is too large to process|Jinja Exception"
)
"""Its messages for a bad request."""
_FIELD_OF_IDS: dict[Api | None, str] = {Api.COMPLETIONS: "prompt", Api.EMBEDDINGS: "input"}


class _Piece(Struct):
    id: int
    piece: str | list[int]

    def text(self) -> str:
        """Part of a character comes as bytes. They are written in SentencePiece's notation."""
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
    model_path: str | None = None
    bos_token: str | None = None
    eos_token: str | None = None
    default_generation_settings: _Defaults | None = None


def _relay(api: Api) -> BackendCodec:
    relay = OpenAIRelay(api, usage_per_choice=True)
    relay.max_tokens_paths = (("n_predict",), ("max_completion_tokens",), ("max_tokens",))
    return relay


def _read_error(response: HttpResponse, body: bytes) -> GatewayError:
    """It answers bad input with a 500, which would be retried and count against the server's health."""
    error = read_error(response.status, body)
    if error.status != 500:
        return error
    if _BAD_ID.fullmatch(error.message):
        error.message, error.param = "A token id is not in the vocabulary.", "tokens"
    elif not _BAD_INPUT.search(error.message):
        return error
    error.status, error.code, error.type = 400, "invalid_request", None
    return error


class LlamaCpp(OpenAICompatible):
    provider = "llamacpp"
    profile = ApiProfile(read_error=_read_error)
    codecs = ENGINE_CODECS | {api: _relay(api) for api in (Api.CHAT, Api.COMPLETIONS)}
    render_style = LLAMACPP
    is_engine = always_tokenizes = accepts_any_model_name = True
    metric_names = MetricNames("llamacpp", "requests_processing", "requests_deferred")
    max_tokens_fields = {  # noqa: RUF012
        Api.CHAT: ("max_completion_tokens", "max_tokens", "n_predict"),
        Api.COMPLETIONS: ("max_tokens", "max_completion_tokens", "n_predict"),
    }

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.tokenizer = _Tokenizer(self)

    def encode(self, request: Request, model: str, edits: BodyEdits | None = None) -> Payload:
        payload = super().encode(request, model, edits)
        body = payload.body
        if "n_cmpl" in body and body.get("n_cmpl") not in (None, body.get("n") or 1):
            raise invalid_request("Give the number of choices as n, not as n_cmpl.", "n_cmpl")
        if field := _FIELD_OF_IDS.get(payload.codec.api):
            _check_prompt_ids(body, field)
        return payload

    async def models(self) -> list[ModelInfo] | None:
        models = await super().models()
        try:
            # The list needs no key, and in older builds has no context size.
            defaults = (await self.client.call(f"{self.root}/props", _Properties)).default_generation_settings
        except GatewayError as error:
            if error.status == 401:
                raise
            return models
        for model in models or ():
            model.context_window = model.context_window or positive(defaults and defaults.n_ctx)
        return models


class _Tokenizer(EngineTokenizer):
    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized:
        # Generation removes the template's own BOS from a chat, and then adds special tokens.
        add_special = query.add_special_tokens is not False
        if isinstance(query, ChatQuery):
            text = await self._apply_template(query, model, headers)
            if not add_special:
                text = await self._removed_bos(model, headers) + text
        else:
            text = query.prompt
        body = {"model": model, "content": text, "add_special": add_special}
        if query.return_token_strs:
            pieces = (await self._call("/tokenize", _Pieces, {**body, "with_pieces": True}, headers)).tokens
            tokens, strings = [piece.id for piece in pieces], [piece.text() for piece in pieces]
        else:
            tokens, strings = (await self._call("/tokenize", Tokens, body, headers)).tokens, None
        return from_engine(query, tokens, token_strs=strings, max_model_len=await self._window(model))

    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str:
        if skip_special_tokens:
            raise self._unsupported("leave special tokens out", "skip_special_tokens")
        check_id_range(tokens)
        return (await self._call("/detokenize", _Text, {"model": model, "tokens": tokens}, headers)).content

    async def info(self, model: str, headers: Headers) -> dict[str, Any]:
        properties = await self._properties(model, headers)
        return {
            "tokenizer_class": "llama.cpp",
            "bos_token": properties.bos_token or None,
            "eos_token": properties.eos_token or None,
            "chat_template": properties.chat_template or None,
        }

    async def _reported_origin(self, model: str) -> object:
        return (await self._properties(model, {})).model_path

    async def _properties(self, model: str, headers: Headers) -> _Properties:
        return await self._call(f"/props?model={quote(model, safe='')}", _Properties, None, headers)

    async def _apply_template(self, query: ChatQuery, model: str, headers: Headers) -> str:
        self._require_plain_chat(query)
        check_for_llamacpp(query)
        body = {"model": model, **chat_fields(query)}
        return (await self._call("/apply-template", _Prompt, body, headers)).prompt

    async def _removed_bos(self, model: str, headers: Headers) -> str:
        """What /apply-template removed: the template's leading BOS, if the tokenizer adds one."""
        body = {"model": model, "content": "", "add_special": True}
        if not (await self._call("/tokenize", Tokens, body, headers)).tokens:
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
