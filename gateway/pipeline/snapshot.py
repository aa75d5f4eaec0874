"""A configuration made ready to serve. A request keeps the snapshot that it began with."""

from __future__ import annotations

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING

from gateway.auth.keyring import Keyring
from gateway.auth.keys import Key
from gateway.backends.base import Backend
from gateway.backends.registry import create_backend
from gateway.config.defaults import AUTO
from gateway.config.schema import Config, ModelSettings, StoreSettings, TargetSettings, TokenSettings
from gateway.core.errors import SetupError
from gateway.core.extras import require_extra
from gateway.core.patterns import is_pattern
from gateway.counting.cache import AnswerCache
from gateway.counting.counter import TargetSources
from gateway.counting.sources import TokenSources
from gateway.counting.trust import CountTrust
from gateway.guardrails.service import Guardrail
from gateway.limits.limiter import Limiter
from gateway.pipeline.auto_tokenizers import AutoTokenizers
from gateway.routing.catalog import Catalog, Model, Target
from gateway.routing.pool import Pool
from gateway.routing.stored_responses import KeptResponses, RecentResponses
from gateway.scheduling.engine_signals import EngineSignals
from gateway.scheduling.scheduler import Scheduler
from gateway.telemetry.metrics import Metrics
from gateway.tokenization.styles import VLLM
from gateway.wire.client import create_client

if TYPE_CHECKING:
    from gateway.auth.oidc import TokenVerifier
    from gateway.scheduling.sharing import Sharing
    from gateway.storage.storage import Storage

MAX_EXPECTED_USAGE = 5000
"""The pairs of a key and a model whose metrics are there before their first request."""
WINDOW_LOOKUP_TIMEOUT = 2.0
"""Seconds that a start waits for engines to report their context windows. Slower ones report later."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    config: Config
    keyring: Keyring
    catalog: Catalog
    limiter: Limiter
    scheduler: Scheduler
    pools: dict[str, Pool]
    token_sources: TokenSources
    guardrails: dict[str, Guardrail]
    recent_responses: RecentResponses
    kept_responses: KeptResponses | None

    async def close(self, successor: Snapshot | None = None) -> None:
        """Free what the next snapshot, if there is one, has not taken over."""
        await self.token_sources.close()
        for name, pool in self.pools.items():
            if successor is None or successor.pools.get(name) is not pool:
                pool.unwatch()
                await pool.backend.close()


class Snapshots:
    """Builds snapshots, and owns what they share across reloads: connections, limits, health and queues."""

    def __init__(self, metrics: Metrics, storage: Storage | None = None) -> None:
        self._metrics = metrics
        self._storage = storage
        self._ledger = storage.ledger if storage else None
        self._directory = storage.directory if storage else None
        self._tokens: TokenVerifier | None = None
        self._http = create_client()
        self._cache = AnswerCache()
        self._limiters: dict[StoreSettings | None, Limiter] = {}
        self._scheduler = Scheduler(metrics)
        self._auto_tokenizers = AutoTokenizers()
        self._recent_responses = RecentResponses()
        self._sharing: Sharing | None = None
        self._shared_through: StoreSettings | None = None

    async def build(self, config: Config, previous: Snapshot | None = None) -> Snapshot:
        """Raises `SetupError`, and then `previous` is untouched."""
        if config.store not in self._limiters:
            self._limiters[config.store] = Limiter(config.store, self._ledger)
            await self._limiters[config.store].start()
        keyring = Keyring(config, self._directory, self._token_verifier(config))
        pools = {name: await self._pool(config, name, previous) for name in config.backends}
        builder = _ModelBuilder(pools, TokenSources(self._cache), previous)
        models = [await builder.model(name, settings) for name, settings in config.models.items()]
        await _learn_windows(models)
        catalog = Catalog(models, config.default_model)
        limiter = self._limiters[config.store]
        keep = config.database.keep_responses if config.database else None
        return Snapshot(
            config,
            keyring,
            catalog,
            limiter,
            self._scheduler,
            pools,
            builder.sources,
            {
                name: Guardrail(name, each, self._http, self._metrics)
                for name, each in config.guardrails.items()
            },
            self._recent_responses,
            KeptResponses(self._storage, keep) if self._storage and keep else None,
        )

    async def activate(self, snapshot: Snapshot) -> None:
        """Call when it has begun to serve. Waiting requests move over to it."""
        config = snapshot.config
        for pool in snapshot.pools.values():
            pool.watch(_signals_for(pool, snapshot.catalog.models))
        self._auto_tokenizers.follow(snapshot.catalog.models)
        for key, model in islice(_keys_and_models(snapshot), MAX_EXPECTED_USAGE):
            is_priced = any(target.pricing.has_source for target in model.targets)
            team = key.team.name if key and key.team else None
            self._metrics.expect_usage(key.name if key else None, team, model.name, is_priced)
        self._scheduler.expects_peers = config.server.workers > 1 or config.store is not None
        self._scheduler.wake()
        await self._share(
            config.store if any(model.is_scheduled for model in snapshot.catalog.models) else None
        )

    async def close(self) -> None:
        self._auto_tokenizers.follow([])
        if self._tokens is not None:
            self._tokens.close()
        await self._share(None)
        for limiter in self._limiters.values():
            await limiter.close()
        await self._http.close()

    def _token_verifier(self, config: Config) -> TokenVerifier | None:
        if config.oidc is None:
            return None
        if self._tokens is None or self._tokens.settings != config.oidc:
            require_extra("oidc", "jwt", "cryptography")
            from gateway.auth.oidc import TokenVerifier

            self._tokens = TokenVerifier(config.oidc)
        return self._tokens

    async def _share(self, store: StoreSettings | None) -> None:
        if store == self._shared_through:
            return
        if self._sharing is not None:
            await self._sharing.close()
        self._sharing, self._shared_through = None, store
        if store is not None:
            from gateway.scheduling.sharing import Sharing

            self._sharing = Sharing(
                store.url.get_secret_value(), self._scheduler.peers, self._scheduler.heads
            )

    async def _pool(self, config: Config, name: str, previous: Snapshot | None) -> Pool:
        settings, has_store = config.backends[name], config.store is not None
        is_unchanged = previous is not None and previous.config.backends.get(name) == settings
        if (
            previous
            and is_unchanged
            and (not settings.max_concurrent or previous.config.store == config.store)
        ):
            return previous.pools[name]
        if settings.kv_events is not None:
            require_extra("kv-events", "zmq")
        pool = Pool(create_backend(name, settings, self._http), self._metrics, self._scheduler, has_store)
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
            targets.append(Target(target, pool, sources, name))
        own = await self._sources(name, TokenSettings() if targets else settings, None)
        return Model(name, settings, targets, own)

    async def _sources(self, model: str, settings: TokenSettings, backend: Backend | None) -> TargetSources:
        source, style, where = None if settings.tokenizer == AUTO else settings.tokenizer, VLLM, ""
        if backend is not None:
            source, style = source or backend.own_tokenizer, backend.render_style
            where = f" on {backend.name!r}"
        tokenizer = None
        if source is not None:
            try:
                tokenizer = await self.sources.open(source, settings.chat_template, style, self._backends)
            except SetupError as error:
                raise SetupError(f"The tokenizer of the model {model!r}: {error}") from None
        trust = CountTrust(f"the model {model!r}{where}")
        if style.must_earn_trust and tokenizer is not None and tokenizer.is_local:
            trust.distrust("chats")
            trust.distrust("chats with tools")
            trust.distrust("chats with images")
        return TargetSources(tokenizer, self.sources.of_backend, trust)


def _keys_and_models(snapshot: Snapshot) -> Iterator[tuple[Key | None, Model]]:
    """Each key of the file with each model that it may use."""
    for key in [None] if snapshot.keyring.allows_anonymous else snapshot.keyring.of_file():
        for model in snapshot.catalog.models:
            if model.targets and (key is None or is_pattern(model.name) or key.may_use(model.name)):
                yield key, model


def _signals_for(pool: Pool, models: list[Model]) -> EngineSignals:
    by_tokens = (model for model in models if model.settings.balance == "tokens")
    targets = [(model, target) for model in by_tokens for target in model.targets if target.pool is pool]
    return EngineSignals(
        load=bool(targets),
        kv_events=any(
            target.settings.tokenizer == AUTO
            or (target.sources.tokenizer and target.sources.tokenizer.is_local)
            for _, target in targets
        ),
        models=frozenset(
            name for model, target in targets if not is_pattern(name := target.model_for(model.name))
        ),
    )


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
