"""The places that one request could be sent to."""

from __future__ import annotations

from gateway.routing.catalog import Target
from gateway.routing.health import Health
from gateway.routing.pool import Replica


class Route:
    """One replica of one target, and what this request has learned about it."""

    __slots__ = ("backend", "failures", "health", "is_tight", "model", "not_before", "target")

    def __init__(self, target: Target, replica: Replica, requested: str) -> None:
        self.target = target
        self.backend = replica.backend
        self.health = replica.health
        self.model = target.model_for(requested)
        self.failures = 0
        self.not_before = 0.0
        self.is_tight = False
        """The prompt fits its window, but `max_tokens` does not."""

    @property
    def id(self) -> str:
        return f"{self.backend.name}/{self.backend.server.address}/{self.model}"

    @property
    def weight(self) -> float:
        return self.target.settings.weight or 1.0

    @property
    def in_flight(self) -> int:
        return self.health.in_flight

    @property
    def window(self) -> int | None:
        return self.target.window(self.model)

    def ready_at(self) -> float:
        pause = self.health.cooling.get(self.model)
        return self.not_before if pause is None else max(self.not_before, pause.until)

    def is_peer_of(self, other: Route) -> bool:
        """Whether a request that is good for one is good for the other."""
        same_kind = self.backend.settings.type == other.backend.settings.type
        return same_kind and self.model == other.model and self.target.tier == other.target.tier

    def rank(self) -> tuple[object, ...]:
        # Being ejected weighs as much as one failure of this request's own.
        return (self.failures + self.health.ejected, self.failures, self.is_tight, self.target.tier)


def generation_routes(targets: list[Target], requested: str) -> list[Route]:
    return [Route(target, replica, requested) for target in targets for replica in target.pool.replicas]


def token_routes(targets: list[Target], requested: str) -> list[Route]:
    """Only to the first priority, since a fallback may have another vocabulary.

    They get a copy of each replica's health: providers limit counting apart from generating, and a
    tokenizer's failure says nothing about the backend.
    """
    priority = min(targets, key=lambda target: target.tier).settings.priority
    return [
        Route(target, Replica(replica.backend, Health(replica.health.ejected)), requested)
        for target in targets
        if target.settings.priority == priority
        for replica in target.pool.replicas
    ]
