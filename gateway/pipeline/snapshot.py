"""A configuration made ready to serve. A request keeps the snapshot that it began with."""

from __future__ import annotations

import asyncio
from dataclasses import dataclass

from gateway.auth.keys import Keyring
from gateway.backends.base import Backend
from gateway.backends.registry import create_backend
from gateway.config.schema import Config, ModelSettings, StoreSettings, TargetSettings, TokenSettings
from gateway.core.errors import SetupError
from gateway.core.patterns import is_pattern
from gateway.counting.cache import AnswerCache
from gateway.counting.counter import TargetSources
from gateway.counting.sources import TokenSources
from gateway.counting.trust import CountTrust
from gateway.limits.limiter import Limiter
from gateway.routing.catalog import Catalog, Model, Target
from gateway.routing.pool import Pool
from gateway.telemetry.metrics import Metrics
from gateway.tokenization.styles import VLLM
from gateway.wire.client import create_client

WINDOW_LOOKUP_TIMEOUT = 2.0
"""Seconds that a start waits for engines to report their context windows. Slower ones report later."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    config: Config
    keyring: Keyring
    catalog: Catalog
    limiter: Limiter
    pools: dict[str, Pool]
    token_sources: TokenSources

    async def close(self, successor: Snapshot | None = None) -> None:
        """Free what the next snapshot, if there is one, has not taken over."""
        await self.token_sources.close()
        for name, pool in self.pools.items():
            if successor is None or successor.pools.get(name) is not pool:
                pool.unwatch()
                await pool.backend.close()


class Snapshots:
    """Builds snapshots, and owns what they share across reloads: connections, limits and health."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._http = create_client()
        self._cache = AnswerCache()
        self._limiters: dict[StoreSettings | None, Limiter] = {}

    async def build(self, config: Config, previous: Snapshot | None = None) -> Snapshot:
        """Raises `SetupError`, and then `previous` is untouched."""
        if config.store not in self._limiters:
            self._limiters[config.store] = Limiter(config.store)
        pools = {name: await self._pool(config, name, previous) for name in config.backends}
        builder = _ModelBuilder(pools, TokenSources(self._cache), previous)
        models = [await builder.model(name, settings) for name, settings in config.models.items()]
        await _learn_windows(models)
        catalog = Catalog(models, config.default_model)
        return Snapshot(
            config, Keyring(config.keys), catalog, self._limiters[config.store], pools, builder.sources
        )

    async def close(self) -> None:
        for limiter in self._limiters.values():
            await limiter.close()
        await self._http.close()

    async def _pool(self, config: Config, name: str, previous: Snapshot | None) -> Pool:
        if previous is not None and previous.config.backends.get(name) == config.backends[name]:
            return previous.pools[name]
        pool = Pool(create_backend(name, config.backends[name], self._http), self._metrics)
        await pool.start()
        return pool


class _ModelBuilder:
    def __init__(self, pools: dict[str, Pool], sources: TokenSources, previous: Snapshot | None) -> None:
        self.sources = sources
        self._pools = pools
        self._backends = {name: pool.backend for name, pool in pools.items()}
        self._previous_trust = {
            _trust_key(model.name, target.settings): target.sources.trust
            for model in (previous.catalog.models if previous else ())
            for target in model.targets
        }

    async def model(self, name: str, settings: ModelSettings) -> Model:
        targets = []
        for target in settings.targets:
            pool = self._pools[target.backend]
            sources = await self._sources(name, target, pool.backend)
            sources.trust = self._previous_trust.get(_trust_key(name, target), sources.trust)
            targets.append(Target(target, pool, sources))
        own = await self._sources(name, TokenSettings() if targets else settings, None)
        return Model(name, settings, targets, own)

    async def _sources(self, model: str, settings: TokenSettings, backend: Backend | None) -> TargetSources:
        source, style, where = settings.tokenizer, VLLM, ""
        if backend is not None:
            source, style = source or backend.own_tokenizer, backend.render_style
            where = f" on {backend.name!r}"
        tokenizer = None
        if source is not None:
            try:
                tokenizer = await self.sources.open(source, settings.chat_template, style, self._backends)
            except SetupError as error:
                raise SetupError(f"The tokenizer of the model {model!r}: {error}") from None
        return TargetSources(tokenizer, self.sources.of_backend, CountTrust(f"the model {model!r}{where}"))


def _trust_key(model: str, target: TargetSettings) -> tuple[object, ...]:
    """A reload that changes none of these keeps what was learned about the target's local counts."""
    return model, target.backend, target.model, target.tokenizer, target.chat_template


async def _learn_windows(models: list[Model]) -> None:
    lookups: set[asyncio.Task[None]] = set()
    for model in models:
        for target in model.targets:
            if target.settings.context_window is None and not is_pattern(
                name := target.model_for(model.name)
            ):
                target.pool.windows.follow(name)
                lookups |= target.pool.windows.lookups
    if lookups:
        await asyncio.wait(lookups, timeout=WINDOW_LOOKUP_TIMEOUT)
