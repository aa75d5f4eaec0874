"""The places that one request could be sent to."""

from __future__ import annotations

from gateway.routing.catalog import Target
from gateway.routing.health import Health
from gateway.routing.pool import Replica


class Route:
    """One replica of one target, and what this request has learned about it."""

    __slots__ = ("address", "backend", "failures", "health", "is_tight", "model", "not_before", "target")

    def __init__(self, target: Target, replica: Replica, requested: str) -> None:
        self.target = target
        self.backend = replica.backend
        self.address = replica.address
        self.health = replica.health
        self.model = target.model_for(requested)
        self.failures = 0
        self.not_before = 0.0
        self.is_tight = False
        """`max_tokens` does not fit its window, or fits no other's and is not known to fit this one."""

    @property
    def id(self) -> str:
        return f"{self.backend.name}/{self.address}/{self.model}"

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
        return self._has_model_of(other) and self.target.tier == other.target.tier

    def may_hold_more_than(self, other: Route) -> bool:
        ours, theirs = self.window, other.window
        if ours and theirs:
            return ours > theirs
        return ours != theirs or not self._has_model_of(other)

    def rank(self) -> tuple[object, ...]:
        # Being ejected weighs as much as one failure of this request's own.
        failures, room = self.failures, (self.window or 0) if self.is_tight else 0
        return (failures + self.health.ejected, failures, self.is_tight, self.target.tier, -room)

    def _has_model_of(self, other: Route) -> bool:
        return self.model == other.model and self.backend.settings.type == other.backend.settings.type


def generation_routes(targets: list[Target], requested: str) -> list[Route]:
    return [Route(target, replica, requested) for target in targets for replica in target.pool.replicas]


def token_routes(targets: list[Target], requested: str) -> list[Route]:
    """Only to the first priority, since a fallback may have another vocabulary.

    They get a copy of each replica's health: providers limit counting apart from generating, and a
    tokenizer's failure says nothing about the backend.
    """
    priority = min(targets, key=lambda target: target.tier).settings.priority
    return [
        Route(target, Replica(replica.backend, Health(replica.health.ejected), replica.address), requested)
        for target in targets
        if target.settings.priority == priority
        for replica in target.pool.replicas
    ]
