"""From a `tokenizer` setting, or a backend, to a source of tokens."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import TypeVar

from gateway.backends.base import Backend
from gateway.config.tokenizer_names import is_remote
from gateway.core.errors import GatewayError, SetupError
from gateway.core.extras import require_extra
from gateway.core.retry import is_missing_model
from gateway.counting.cache import AnswerCache, CachedSource
from gateway.tokenization.source import TokenSource
from gateway.tokenization.styles import RenderStyle

T = TypeVar("T")


class TokenSources:
    """The sources of one configuration. The cache may outlive it."""

    def __init__(self, cache: AnswerCache | None = None) -> None:
        self._cache = AnswerCache() if cache is None else cache
        self._remote: dict[str, TokenSource] = {}

    async def open(
        self, source: str, chat_template: Path | None, style: RenderStyle, backends: Mapping[str, Backend]
    ) -> TokenSource:
        """A local source is loaded now. A remote one is not called, so it may be down."""
        if not is_remote(source):
            return await _load(source, chat_template, style)
        if chat_template is not None:
            raise SetupError(f"A chat_template needs a local tokenizer, and {source!r} renders with its own.")
        if source not in self._remote:
            kind, _, place = source.partition(":")
            self._remote[source] = self._grpc(place) if kind == "grpc" else self._named(place, backends)
        return self._remote[source]

    def of_backend(self, backend: Backend) -> TokenSource | None:
        """A new source for the backend's own tokenizer, if it has one. It needs no closing."""
        return None if backend.tokenizer is None else CachedSource(backend.tokenizer, self._cache)

    async def close(self) -> None:
        while self._remote:
            await self._remote.popitem()[1].close()

    def _named(self, name: str, backends: Mapping[str, Backend]) -> TokenSource:
        backend = backends.get(name)
        if backend is None:
            raise SetupError(f"The tokenizer 'backend:{name}' names a backend that does not exist.")
        if backend.tokenizer is None:
            raise SetupError(
                f"The tokenizer 'backend:{name}' names a backend that cannot tokenize. "
                "It needs vLLM, SGLang, llama.cpp or a server with vLLM's /tokenize."
            )
        return _NamedBackendSource(backend, backend.tokenizer, self._cache)

    def _grpc(self, address: str) -> TokenSource:
        require_extra("grpc", "grpc", "google.protobuf")
        from gateway.counting.sidecar import SidecarSource

        return CachedSource(SidecarSource(address), self._cache)


class _NamedBackendSource(CachedSource):
    """`backend:NAME`. A server that only tokenizes may know its one model by another name."""

    def __init__(self, backend: Backend, tokenizer: TokenSource, cache: AnswerCache) -> None:
        super().__init__(tokenizer, cache)
        self.identity = ("backend", tokenizer.identity)
        self._backend = backend
        self._only_model: str | None = None

    async def _fetch(self, call: Callable[[str], Awaitable[T]], model: str) -> T:
        try:
            return await self._fetch_by_its_name(call, model)
        except GatewayError as error:
            # Without this, the failure would look like one of the target's own backend.
            who = f"The tokenizer's backend {self._backend.name!r}"
            if error.status == 401:  # Its own message is left out, as some quote part of the key.
                message = f"{who} refused the gateway's credentials."
                raise GatewayError(502, message, code="backend_auth_failed") from None
            if error.status != 400:
                error.message = f"{who} failed. {error.message}"
            raise

    async def _fetch_by_its_name(self, call: Callable[[str], Awaitable[T]], model: str) -> T:
        name = self._only_model or model
        try:
            return await super()._fetch(call, name)
        except GatewayError as error:
            if not is_missing_model(error):
                raise
            listed = await self._backend.models() or []
            self._only_model = listed[0].id if len(listed) == 1 else None
            if (self._only_model or model) == name:
                raise
        return await super()._fetch(call, self._only_model or model)


async def _load(source: str, chat_template: Path | None, style: RenderStyle) -> TokenSource:
    from gateway.counting.local import LocalSource
    from gateway.tokenization.loading import load_tokenizer

    return LocalSource(await asyncio.to_thread(load_tokenizer, source, chat_template, style))
