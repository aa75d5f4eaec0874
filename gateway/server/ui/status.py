"""`/ui/status`: models, backends and totals. Each field is picked by name, so no secret comes along."""

import asyncio
import time
from typing import Any, Literal, TypeAlias

from msgspec import Struct
from yarl import URL

from gateway.config.schema import When
from gateway.core.errors import GatewayError
from gateway.core.tokens import Origin
from gateway.counting.trust import PromptKind
from gateway.endpoints.generation import CHAT
from gateway.pipeline.snapshot import Snapshot
from gateway.protocols.payload import Payload
from gateway.routing.catalog import Model, Target
from gateway.routing.health import FAILURE_THRESHOLD
from gateway.routing.pool import Pool, Replica
from gateway.telemetry.metrics import Metrics
from gateway.tokenization.source import TokenSource
from gateway.wire.json_object import JsonObject

State: TypeAlias = Literal["drained", "failing", "cooling down", "unstable", "up", "reachable", "unknown"]

UNSTABLE_FAILURES = 2
"""Among its recent calls."""


class _Tokens(Struct):
    source: Origin
    tokenizer: str | None = None
    trusted: bool | None = None
    """Only for local counts that a backend's usage can confirm."""
    distrusted: list[PromptKind] = []


async def describe_status(snapshot: Snapshot, metrics: Metrics) -> dict[str, Any]:
    """Totals cover every worker. Replicas and trust are as this worker has found them."""
    totals = await asyncio.to_thread(metrics.summary)
    return {
        "time": time.time(),
        "workers": snapshot.config.server.workers,
        "models": [_model(model) for model in snapshot.catalog.models],
        "backends": [_backend(pool) for pool in snapshot.pools.values()],
        "guardrails": [
            {"name": name, "check": settings.check, "on_failure": settings.on_failure}
            for name, settings in snapshot.config.guardrails.items()
        ],
        "totals": totals,
    }


def _model(model: Model) -> dict[str, Any]:
    return {
        "name": model.name,
        "aliases": model.settings.aliases,
        "guardrails": model.settings.guardrails,
        "balance": model.settings.balance,
        "has_queue": model.is_scheduled,
        "window": model.window(model.name),
        "tokens": _tokens(model.sources.tokenizer, model.settings.tokenizer),
        "targets": [_target(target, model.name) for target in model.targets],
    }


def _target(target: Target, requested: str) -> dict[str, Any]:
    settings, backend = target.settings, target.pool.backend
    source = target.sources.tokenizer or target.sources.engine_of(backend)
    tokens = _tokens(source, target.tokenizer_name)
    if target.sources.tokenizer is None and _counts_chats(target, requested):
        tokens = _Tokens("provider")
    elif tokens is not None and tokens.source == "local":
        tokens.distrusted = sorted(target.sources.trust.distrusted)
        tokens.trusted = not tokens.distrusted
    when = settings.when or When()
    return {
        "backend": backend.name,
        "type": backend.settings.type,
        "model": settings.model,
        "fallback": target.fallback,
        "priority": settings.priority,
        "weight": settings.weight,
        # Names alone: a header's value may be what admits a client to this target.
        "when_headers": list(when.headers or ()),
        "when_teams": when.teams or [],
        "when_keys": when.keys or [],
        "window": target.window(requested),
        "tokens": tokens,
    }


def _tokens(source: TokenSource | None, name: str | None) -> _Tokens | None:
    if source is None:
        return None
    if not source.is_local:
        return _Tokens("engine", name)
    return _Tokens("estimate" if source.only_estimates_chats else "local", name)


def sample_payload(target: Target, requested: str) -> Payload:
    """The smallest chat, as this target would be sent it."""
    chat = CHAT.parse(JsonObject({"messages": [{"role": "user", "content": "Hi"}]}))
    return target.pool.backend.encode(chat, target.model_for(requested), target.settings.body)


def _counts_chats(target: Target, requested: str) -> bool:
    try:
        return target.pool.backend.can_count(sample_payload(target, requested))
    except GatewayError:
        return False


def _backend(pool: Pool) -> dict[str, Any]:
    settings = pool.backend.settings
    return {
        "name": pool.backend.name,
        "type": settings.type,
        # A URL's user, path and query can each hold a credential.
        "origin": str(URL(settings.url).origin()) if settings.url else None,
        "replicas": [_replica(replica) for replica in pool.replicas],
    }


def _replica(replica: Replica) -> dict[str, Any]:
    health, load, now = replica.health, replica.state.load, time.monotonic()
    cool_downs = [
        {"model": model, "seconds": round(pause.until - now, 1), "status": pause.status}
        for model, pause in health.cooling.items()
        if pause.until > now
    ]
    return {
        "address": replica.address,
        "up": not health.ejected,
        "state": _state(replica, bool(cool_downs)),
        "cool_downs": cool_downs,
        "calls": health.history.calls,
        "failures": health.history.failures,
        "last_error": health.history.last_failure,
        "in_flight": health.in_flight,
        "load": load and {"running": load.running, "waiting": load.waiting, "kv_usage": load.kv_usage},
        "cache_hit_rate": health.history.cache_hit_rate,
    }


def _state(replica: Replica, is_cooling: bool) -> State:
    """Not being ejected is no sign of health: it may never have been called, or answer only its probes."""
    history = replica.health.history
    if replica.capacity.is_drained:
        return "drained"
    if replica.health.ejected:
        return "failing"
    if is_cooling:
        return "cooling down"
    if history.recent and not any(history.recent[-FAILURE_THRESHOLD:]):
        return "failing"
    if history.recent.count(False) >= UNSTABLE_FAILURES:
        return "unstable"
    if history.recent:
        return "up"
    # A probe passes with a wrong API key too.
    return "reachable" if history.answers_probes or replica.state.load else "unknown"
