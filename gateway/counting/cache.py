"""The cache in front of every remote source of tokens."""

import hashlib
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec
from cachetools import TTLCache

from gateway.core.tokens import ChatQuery, Query, Tokenized
from gateway.tokenization.media import has_media
from gateway.tokenization.source import Headers, TokenSource

T = TypeVar("T")

_MAX_AGE = 60.0
_ENTRY_OVERHEAD = 512
"""Bytes of key and bookkeeping, so that many tiny answers are bounded too."""


class AnswerCache(TTLCache[bytes, bytes]):
    """Bounded in bytes. Answers are kept as JSON, so no caller can change one."""

    def __init__(self, max_bytes: int = 32 * 2**20, clock: Callable[[], float] = time.monotonic) -> None:
        super().__init__(max_bytes, _MAX_AGE, clock, lambda answer: len(answer) + _ENTRY_OVERHEAD)


class CachedSource(TokenSource):
    """Failures are not cached. Nor are answers about media, since what a URL shows can change."""

    def __init__(self, source: TokenSource, cache: AnswerCache) -> None:
        self.identity = source.identity
        self._source = source
        self._cache = cache

    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized:
        return await self._tokens(self._source.tokenize, query, model, headers)

    async def render(self, query: Query, model: str, headers: Headers) -> Tokenized:
        return await self._tokens(self._source.render, query, model, headers)

    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str:
        return await self._cached(str, self._source.detokenize, (tokens, skip_special_tokens), model, headers)

    async def info(self, model: str, headers: Headers) -> dict[str, Any]:
        return await self._cached(dict[str, Any], self._source.info, (), model, headers)

    async def close(self) -> None:
        await self._source.close()

    async def _tokens(
        self, method: Callable[..., Awaitable[Tokenized]], query: Query, model: str, headers: Headers
    ) -> Tokenized:
        if has_media(query):
            return await self._fetch(lambda name: method(query, name, headers), model)
        if isinstance(query, ChatQuery):
            query = msgspec.structs.replace(query, size=0)  # The size does not affect the answer.
        return await self._cached(Tokenized, method, (query,), model, headers)

    async def _cached(
        self, kind: type[T], method: Callable[..., Awaitable[T]], args: Any, model: str, headers: Headers
    ) -> T:
        # The headers only trace a request. The order of an object's keys matters, as it does in a prompt.
        key = hashlib.sha256(msgspec.json.encode((self.identity, method.__name__, args, model))).digest()
        if (cached := self._cache.get(key)) is not None:
            return msgspec.json.decode(cached, type=kind)
        answer = await self._fetch(lambda name: method(*args, name, headers), model)
        encoded = msgspec.json.encode(answer)
        if len(encoded) <= self._cache.maxsize / 8:  # A larger one would evict too many others.
            self._cache[key] = encoded
        return answer

    async def _fetch(self, call: Callable[[str], Awaitable[T]], model: str) -> T:
        self.calls += 1
        return await call(model)
