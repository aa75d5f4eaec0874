"""What servers of OpenAI's API have in common, and the one shape in which they are asked for tokens."""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, TypeAlias, TypeVar

from msgspec import Meta, Struct

from gateway.backends.base import Backend, Headers, ModelInfo
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError, bad_backend_response, unsupported
from gateway.core.tokens import ChatQuery, Query, Tokenized
from gateway.protocols.codec import BackendCodec
from gateway.protocols.openai.relay import OpenAIRelay
from gateway.protocols.openai.translator import OpenAIChatTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.tokenization.media import has_media
from gateway.wire.http import HttpClient
from gateway.wire.json_object import JsonObject

T = TypeVar("T")
TokenIds: TypeAlias = list[Annotated[int, Meta(ge=0, lt=2**32)]]

SET_A_TOKENIZER = "Set `tokenizer` on the model, for example to its Hugging Face id."

_PATHS: Mapping[Api | None, str] = {
    Api.CHAT: "/chat/completions",
    Api.COMPLETIONS: "/completions",
    Api.EMBEDDINGS: "/embeddings",
    Api.RESPONSES: "/responses",
}
_UNKNOWN_MODEL = re.compile(r"\bmodel\b.{0,300}\b(not exist|not found)|\b(unknown|no such) model\b", re.I)
_WORD = re.compile(r"[A-Za-z0-9]")
_WINDOW_LIFETIME = 60.0
_WINDOW_PATIENCE = 2.0


class _Meta(Struct):
    n_ctx: Any = None


class _Listed(Struct):
    id: str
    max_model_len: Any = None
    meta: _Meta | None = None


class _Listing(Struct):
    data: list[_Listed]


def engine_codecs(translator: BackendCodec | None = None) -> dict[Api, BackendCodec]:
    """Engines serve Messages and Responses too, but each with faults that their chat API is free of."""
    translator = translator or OpenAIChatTranslator()
    relays = {api: OpenAIRelay(api) for api in (Api.CHAT, Api.COMPLETIONS, Api.EMBEDDINGS)}
    return {**relays, Api.MESSAGES: translator, Api.RESPONSES: translator}


class Engine(Backend):
    has_tokenizer = True
    """Whether it is worth sending it a prompt to tokenize."""
    max_tokens_fields: Mapping[Api | None, Sequence[str]] = {
        Api.CHAT: ("max_completion_tokens", "max_tokens")
    }
    """The fields that it may take for the token maximum. The first that a body has is made to hold."""

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.root = self.base_path.removesuffix("/v1")
        self.api_path = f"{self.root}/v1"

    # Generating

    def path(self, payload: Payload) -> str:
        return self.api_path + _PATHS[payload.codec.api]

    def adjust(self, payload: Payload) -> JsonObject:
        body = payload.body
        given = [name for name in self.max_tokens_fields.get(payload.codec.api, ()) if name in body]
        if len(given) < 2:
            return body
        maximum = next((value for value in map(body.get, given) if value is not None), None)
        rivals = [name for name in given if body.get(name) not in (None, maximum)]
        return body.changed(dict.fromkeys(rivals, maximum)) if rivals else body

    # Looking

    def health_path(self) -> str:
        return f"{self.root}/health"

    async def models(self) -> list[ModelInfo] | None:
        try:
            listing = await self.call("GET", f"{self.api_path}/models", into=_Listing)
        except GatewayError as error:
            if lacks_route(error):
                return None
            raise
        return [
            ModelInfo(model.id, positive(model.max_model_len) or positive(model.meta and model.meta.n_ctx))
            for model in listing.data
        ]

    # Tokens

    @abstractmethod
    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized:
        """With no options, a chat gives the tokens that generating from it would see."""

    async def render(self, query: Query, model: str, headers: Headers) -> Tokenized:
        """Like `tokenize`, but with the `features` of any images."""
        return await self.tokenize(query, model, headers)

    @abstractmethod
    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str: ...

    async def tokenizer_info(self, model: str, headers: Headers) -> dict[str, Any]:
        raise self.cannot("describe its tokenizer")

    async def ask(self, route: str, body: dict[str, Any] | None, into: type[T], headers: Headers) -> T:
        """Call a token route, which the server may not have."""
        try:
            method = "GET" if body is None else "POST"
            return await self.call(method, self.root + route, body, into=into, headers=headers)
        except GatewayError as error:
            if lacks_route(error):
                route = route.partition("?")[0]
                message = f"The backend {self.name!r} has no {route} route. {SET_A_TOKENIZER}"
                raise unsupported(message) from None
            raise

    def cannot(self, action: str, param: str | None = None) -> GatewayError:
        """For what this engine cannot do, and a local tokenizer can."""
        message = f"The backend {self.name!r} ({self.settings.type}) cannot {action}. {SET_A_TOKENIZER}"
        return unsupported(message, param)


class OneModelEngine(Engine):
    """It serves its one model under any name, and its token routes know nothing of windows or media."""

    _listing: Sequence[ModelInfo] = ()
    _listing_expires = 0.0

    async def model(self, name: str) -> ModelInfo | None:
        return _named_or_only(await self.models() or (), name)

    async def recent_window(self, model: str) -> int | None:
        """The context window to go with tokens. Tokens do not wait long for it, or fail for want of it."""
        if time.monotonic() >= self._listing_expires:
            with contextlib.suppress(GatewayError, TimeoutError):
                async with asyncio.timeout(_WINDOW_PATIENCE):
                    self._listing = await self.models() or ()
            self._listing_expires = time.monotonic() + _WINDOW_LIFETIME
        info = _named_or_only(self._listing, model)
        return info.context_window if info else None

    def require_plain_chat(self, query: ChatQuery) -> None:
        """It would ignore a request's template, and count an image as its placeholder."""
        engine = f"The backend {self.name!r} ({self.settings.type})"
        if query.extra.get("chat_template"):
            raise unsupported(f"{engine} ignores a chat_template in a request.", "chat_template")
        if has_media(query):
            raise unsupported(f"{engine} cannot give the tokens of images, audio or files.", "messages")


def chat_fields(query: ChatQuery) -> dict[str, Any]:
    """A chat under vLLM's names. What was left out stays out, since engines refuse a null option."""
    fields = {
        **query.extra,
        "messages": query.messages,
        "tools": query.tools or None,
        "add_special_tokens": query.add_special_tokens,
        "add_generation_prompt": query.add_generation_prompt,
        "continue_final_message": query.continue_final_message,
        "chat_template_kwargs": query.chat_template_kwargs,
    }
    return {name: value for name, value in fields.items() if value is not None}


def from_engine(query: Query, tokens: list[int], **known: Any) -> Tokenized:
    # A tokenizer may drop spaces and control characters, but never a whole word.
    if not tokens and (query.messages if isinstance(query, ChatQuery) else _WORD.search(query.prompt)):
        raise bad_backend_response("it has no tokens for a text that is not empty")
    return Tokenized(count=len(tokens), origin="engine", tokens=tokens, **known)


def lacks_route(error: GatewayError) -> bool:
    return error.fault == "status" and error.status in (404, 405) and not lacks_model(error)


def lacks_model(error: GatewayError) -> bool:
    named = error.param == "model" or error.code == "model_not_found"
    return error.status == 404 and (named or _UNKNOWN_MODEL.search(error.message) is not None)


def _named_or_only(models: Sequence[ModelInfo], name: str) -> ModelInfo | None:
    return models[0] if len(models) == 1 else next((model for model in models if model.id == name), None)


def positive(value: Any) -> int | None:
    return value if type(value) is int and value > 0 else None
