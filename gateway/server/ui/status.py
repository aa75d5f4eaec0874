"""`/ui/status`: models, backends and totals. Each field is picked by name, so no secret comes along."""

from time import monotonic
from typing import Any

from msgspec import Struct
from yarl import URL

from gateway.backends.base import Backend
from gateway.config.schema import When
from gateway.core.errors import GatewayError
from gateway.core.tokens import Origin
from gateway.counting.trust import PromptKind
from gateway.endpoints.generation import CHAT
from gateway.pipeline.snapshot import Snapshot
from gateway.routing.catalog import Model, Target
from gateway.routing.pool import Pool, Replica
from gateway.telemetry.metrics import Metrics
from gateway.tokenization.source import TokenSource
from gateway.wire.json_object import JsonObject


class _Tokens(Struct):
    source: Origin
    tokenizer: str | None = None
    trusted: bool | None = None
    """Only for local counts that a backend's usage can confirm."""
    distrusted: list[PromptKind] = []


def describe_status(snapshot: Snapshot, metrics: Metrics) -> dict[str, Any]:
    """Totals cover every worker. Health, cool-downs and trust are as this worker has found them."""
    return {
        "workers": snapshot.config.server.workers,
        "models": [_model(model) for model in snapshot.catalog.models],
        "backends": [_backend(pool) for pool in snapshot.pools.values()],
        "totals": metrics.summary(),
    }


def _model(model: Model) -> dict[str, Any]:
    return {
        "name": model.name,
        "balance": model.settings.balance,
        "window": model.window(model.name),
        "tokens": _tokens(model.sources.tokenizer, model.settings.tokenizer),
        "targets": [_target(target, model.name) for target in model.targets],
    }


def _target(target: Target, requested: str) -> dict[str, Any]:
    settings, backend = target.settings, target.pool.backend
    source = target.sources.tokenizer or target.sources.engine_of(backend)
    tokens = _tokens(source, target.tokenizer_name)
    if target.sources.tokenizer is None and _counts_chats(backend, target.model_for(requested)):
        tokens = _Tokens("provider")
    elif tokens is not None and tokens.source == "local":
        tokens.distrusted = sorted(target.sources.trust.distrusted)
        tokens.trusted = not tokens.distrusted
    when = settings.when or When()
    return {
        "backend": backend.name,
        "type": backend.settings.type,
        "model": settings.model,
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


def _counts_chats(backend: Backend, model: str) -> bool:
    chat = CHAT.parse(JsonObject({"messages": [{"role": "user", "content": "Hi"}]}))
    try:
        return backend.can_count(backend.encode(chat, model))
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
    now = monotonic()
    return {
        "address": replica.address,
        "up": not replica.health.ejected,
        "cool_downs": [
            {"model": model, "seconds": round(pause.until - now, 1), "status": pause.status}
            for model, pause in replica.health.cooling.items()
            if pause.until > now
        ],
    }
