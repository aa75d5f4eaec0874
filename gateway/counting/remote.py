"""Tokens from an engine, and the cache in front of every remote source."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from gateway.backends.base import Headers
from gateway.backends.engine import Engine, lacks_model
from gateway.core.errors import GatewayError
from gateway.core.tokens import ChatQuery, Query, Tokenized
from gateway.counting.cache import AnswerCache, key_of
from gateway.counting.source import TokenSource
from gateway.tokenization.media import has_media

T = TypeVar("T")


class EngineSource(TokenSource):
    """The tokenizer of the engine that generates."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized:
        return await self._ask(model, lambda name: self._engine.tokenize(query, name, headers))

    async def render(self, query: Query, model: str, headers: Headers) -> Tokenized:
        return await self._ask(model, lambda name: self._engine.render(query, name, headers))

    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str:
        return await self._ask(
            model, lambda name: self._engine.detokenize(tokens, skip_special_tokens, name, headers)
        )

    async def info(self, model: str, headers: Headers) -> dict[str, Any]:
        return await self._ask(model, lambda name: self._engine.tokenizer_info(name, headers))

    def identity(self) -> object:
        """All that decides which tokenizer answers. Replicas of one backend share it."""
        engine, server = self._engine, self._engine.server
        place = (server.scheme, server.authority, engine.root, engine.base_query)
        return type(self).__name__, engine.settings.type, place, engine.headers

    async def _ask(self, model: str, call: Callable[[str], Awaitable[T]]) -> T:
        return await call(model)


class BorrowedEngineSource(EngineSource):
    """`backend:NAME`. A server that is there only to tokenize may know its one model by another name."""

    _only_model: str | None = None

    async def _ask(self, model: str, call: Callable[[str], Awaitable[T]]) -> T:
        try:
            return await self._ask_by_its_name(model, call)
        except GatewayError as error:
            # Unnamed, the failure would be taken for that of the target's own backend.
            who = f"The tokenizer's backend {self._engine.name!r}"
            if error.status == 401:  # Its own message is left out: some quote part of the key.
                message = f"{who} refused the gateway's credentials."
                raise GatewayError(502, message, code="backend_auth_failed") from None
            if error.status != 400:
                error.message = f"{who} failed. {error.message}"
            raise

    async def _ask_by_its_name(self, model: str, call: Callable[[str], Awaitable[T]]) -> T:
        name = self._only_model or model
        try:
            return await call(name)
        except GatewayError as error:
            if not lacks_model(error):
                raise
            listed = await self._engine.models() or []
            self._only_model = listed[0].id if len(listed) == 1 else None
            if (self._only_model or model) == name:
                raise
        return await call(self._only_model or model)


class CachedSource(TokenSource):
    """Failures are not kept, nor are answers about media, whose URLs may come to show something else."""

    def __init__(self, source: TokenSource, identity: object, cache: AnswerCache) -> None:
        self._source = source
        self._identity = identity
        self._cache = cache

    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized:
        return await self._tokens(self._source.tokenize, query, model, headers)

    async def render(self, query: Query, model: str, headers: Headers) -> Tokenized:
        return await self._tokens(self._source.render, query, model, headers)

    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str:
        call = self._source.detokenize
        return await self._cached(str, call, tokens, skip_special_tokens, model, headers=headers)

    async def info(self, model: str, headers: Headers) -> dict[str, Any]:
        return await self._cached(dict[str, Any], self._source.info, model, headers=headers)

    async def close(self) -> None:
        await self._source.close()

    async def _tokens(
        self, call: Callable[..., Awaitable[Tokenized]], query: Query, model: str, headers: Headers
    ) -> Tokenized:
        if has_media(query):
            self.calls += 1
            return await call(query, model, headers)
        if isinstance(query, ChatQuery):
            query = msgspec.structs.replace(query, size=0)  # It would only split the cache.
        return await self._cached(Tokenized, call, query, model, headers=headers)

    async def _cached(
        self, kind: type[T], call: Callable[..., Awaitable[T]], *arguments: object, headers: Headers
    ) -> T:
        # The headers that go upstream only trace a request, and never change its tokens.
        key = key_of(self._identity, call.__name__, *arguments)
        if (kept := self._cache.get(key)) is not None:
            return msgspec.json.decode(kept, type=kind)
        self.calls += 1
        answer = await call(*arguments, headers)
        self._cache.put(key, msgspec.json.encode(answer))
        return answer
