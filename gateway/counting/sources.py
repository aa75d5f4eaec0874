"""From a `tokenizer` setting, or a backend, to a source of tokens."""

import asyncio
from collections.abc import Mapping
from pathlib import Path

from gateway.backends.base import Backend
from gateway.backends.engine import Engine
from gateway.core.errors import SetupError
from gateway.core.extras import require_extra
from gateway.counting.cache import AnswerCache
from gateway.counting.remote import BorrowedEngineSource, CachedSource, EngineSource
from gateway.counting.source import TokenSource
from gateway.tokenization.styles import RenderStyle


class TokenSources:
    """The sources of one configuration. The cache may outlive it."""

    def __init__(self, cache: AnswerCache | None = None) -> None:
        self._cache = cache or AnswerCache()
        self._remote: dict[str, TokenSource] = {}

    async def open(
        self, source: str, chat_template: Path | None, style: RenderStyle, backends: Mapping[str, Backend]
    ) -> TokenSource:
        """A local source is loaded now. A remote one is not called, so it may be down."""
        if not source.startswith(("backend:", "grpc:")):
            return await _load(source, chat_template, style)
        if chat_template is not None:
            raise SetupError(f"A chat_template needs a local tokenizer, and {source!r} renders with its own.")
        if source not in self._remote:
            kind, _, place = source.partition(":")
            self._remote[source] = self._grpc(place) if kind == "grpc" else self._borrow(place, backends)
        return self._remote[source]

    def of_backend(self, backend: Backend) -> TokenSource | None:
        """The backend's own tokenizer, if it can be asked. It holds nothing that needs closing."""
        return self._of_engine(backend, EngineSource)

    async def close(self) -> None:
        while self._remote:
            await self._remote.popitem()[1].close()

    def _borrow(self, name: str, backends: Mapping[str, Backend]) -> TokenSource:
        backend = backends.get(name)
        if backend is None:
            raise SetupError(f"The tokenizer 'backend:{name}' names a backend that does not exist.")
        if (source := self._of_engine(backend, BorrowedEngineSource)) is None:
            raise SetupError(
                f"The tokenizer 'backend:{name}' names a backend that cannot tokenize. "
                "It needs vLLM, SGLang, llama.cpp or a server with vLLM's /tokenize."
            )
        return source

    def _of_engine(self, backend: Backend, kind: type[EngineSource]) -> TokenSource | None:
        if not isinstance(backend, Engine) or not backend.has_tokenizer:
            return None
        source = kind(backend)
        return CachedSource(source, source.identity(), self._cache)

    def _grpc(self, address: str) -> TokenSource:
        require_extra("grpc", "grpc", "google.protobuf")
        from gateway.counting.sidecar import SidecarSource

        return CachedSource(SidecarSource(address), ("grpc", address), self._cache)


async def _load(source: str, chat_template: Path | None, style: RenderStyle) -> TokenSource:
    from gateway.counting.local import LocalSource
    from gateway.tokenization.loading import load_tokenizer

    return LocalSource(await asyncio.to_thread(load_tokenizer, source, chat_template), style)
