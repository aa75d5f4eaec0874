"""What the clients of the engines' token routes share."""

import asyncio
import contextlib
import re
from abc import abstractmethod
from typing import Annotated, Any, TypeAlias, TypeVar

from cachetools import TTLCache
from msgspec import Meta, Struct

from gateway.backends.base import Headers
from gateway.backends.openai_compatible import OpenAICompatible
from gateway.core.errors import GatewayError, bad_backend_response, unsupported
from gateway.core.retry import is_missing_route
from gateway.core.tokens import ChatQuery, Query, Tokenized
from gateway.tokenization.media import has_media
from gateway.tokenization.source import TokenSource

T = TypeVar("T")
TokenIds: TypeAlias = list[Annotated[int, Meta(ge=0, lt=2**32)]]

SET_A_TOKENIZER = "Set `tokenizer` on the model, for example to its Hugging Face id."
_WORD = re.compile(r"[A-Za-z0-9]")
_WINDOW_TIMEOUT = 2.0


class Tokens(Struct):
    tokens: TokenIds


class EngineTokenizer(TokenSource):
    """For a chat with no options, `tokenize` gives the tokens that generating from it would see."""

    def __init__(self, backend: OpenAICompatible) -> None:
        client = backend.client
        url = (client.server.scheme, client.server.authority, backend.root, client.base_query)
        self.identity = (backend.settings.type, url, client.headers)  # The same for all replicas.
        self._backend = backend
        self._label = f"The backend {backend.name!r} ({backend.settings.type})"
        self._windows: TTLCache[str, int | None] = TTLCache(maxsize=256, ttl=60)

    async def info(self, model: str, headers: Headers) -> dict[str, Any]:
        raise self._unsupported("describe its tokenizer")

    async def origins(self, model: str) -> list[str]:
        reported = None
        try:
            reported = await self._reported_origin(model)
        except GatewayError as error:
            if not error.is_unsupported:
                raise
        listed = await self._backend.model(model)
        origins = [reported, *((listed.origin, listed.id) if listed else ())]
        return list(dict.fromkeys(origin for origin in origins if origin and isinstance(origin, str)))

    @abstractmethod
    async def _reported_origin(self, model: str) -> object:
        """From the route on which this engine describes itself."""

    async def _call(self, route: str, into: type[T], body: object, headers: Headers) -> T:
        """Call a token route. A server that lacks it gives an `unsupported` error."""
        try:
            return await self._backend.client.call(self._backend.root + route, into, body, headers)
        except GatewayError as error:
            if not is_missing_route(error):
                raise
        route = route.partition("?")[0]
        raise unsupported(f"The backend {self._backend.name!r} has no {route} route. {SET_A_TOKENIZER}")

    async def _window(self, model: str) -> int | None:
        """The context window, for token routes that omit it. None if the look-up is slow or fails."""
        with contextlib.suppress(KeyError):
            return self._windows[model]
        window = None
        with contextlib.suppress(GatewayError, TimeoutError):
            async with asyncio.timeout(_WINDOW_TIMEOUT):
                window = await self._backend.context_window(model)
        self._windows[model] = window
        return window

    def _require_plain_chat(self, query: ChatQuery) -> None:
        """For engines that would ignore a request's template, and count an image as its placeholder."""
        if query.extra.get("chat_template"):
            raise unsupported(f"{self._label} ignores a chat_template in a request.", "chat_template")
        if has_media(query):
            raise unsupported(f"{self._label} cannot give the tokens of images, audio or files.", "messages")

    def _unsupported(self, action: str, param: str | None = None) -> GatewayError:
        """The error for something that this engine cannot do, but a local tokenizer can."""
        return unsupported(f"{self._label} cannot {action}. {SET_A_TOKENIZER}", param)


def chat_fields(query: ChatQuery) -> dict[str, Any]:
    """A chat under vLLM's field names. Unset options are left out, since engines refuse a null one."""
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
