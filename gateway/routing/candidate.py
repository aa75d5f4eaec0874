"""The places that one request could be sent to."""

from __future__ import annotations

from dataclasses import replace

from gateway.routing.catalog import Target
from gateway.routing.health import Health
from gateway.routing.pool import Replica
from gateway.scheduling.conversations import Continuation
from gateway.scheduling.prompt import HashedPrompt

UNPREPARED = HashedPrompt(0)


class Candidate:
    """One replica of one target, and what this request has learned about it."""

    is_spilled = False
    """The request has waited too long for it, and may also go to later targets."""

    # These are set once the request has been prepared for it, if its model is scheduled.
    prompt = UNPREPARED
    continuation: Continuation | None = None
    input_tokens = max_output = 0

    def __init__(self, target: Target, replica: Replica, requested: str) -> None:
        self.target = target
        self.replica = replica
        self.backend = replica.backend
        self.health = replica.health
        self.state = replica.state
        self.capacity = replica.capacity
        self.model = target.model_for(requested)
        self.failures = 0
        self.not_before = 0.0
        self.is_deferred = False
        """It goes after the candidates whose window may hold all of `max_tokens`."""

    @property
    def id(self) -> str:
        return f"{self.backend.name}/{self.replica.address}/{self.model}"

    @property
    def weight(self) -> float:
        return self.target.settings.weight or 1.0

    @property
    def tier(self) -> object:
        return self.target.tier

    @property
    def in_flight(self) -> int:
        return self.health.in_flight

    @property
    def window(self) -> int | None:
        return self.target.window_of(self.model)

    def ready_at(self) -> float:
        pause = self.health.cooling.get(self.model)
        return self.not_before if pause is None else max(self.not_before, pause.until)

    def rank(self, ignoring_spill: bool = False) -> tuple[object, ...]:
        """Lower goes first. Being ejected, or unable to serve the model, weighs as much as one failure."""
        failures, room = self.failures, (self.window or 0) if self.is_deferred else 0
        return (
            failures + (self.health.ejected or self.health.is_refusing(self.model)),
            failures,
            self.is_deferred,
            self.is_spilled and not ignoring_spill,
            self.target.tier,
            -room,
        )

    def is_prepared_like(self, other: Candidate) -> bool:
        """Whether a request that was prepared and reserved for `other` can be sent here as it is."""
        ours, theirs = self.target, other.target
        return ours is theirs or (
            ours.payload_key == theirs.payload_key
            and ours.fallback == theirs.fallback
            and ours.sources.trust.distrusted == theirs.sources.trust.distrusted
            and ours.pricing.charges_like(theirs.pricing)
            and ours.settings.max_output_tokens == theirs.settings.max_output_tokens
            and self.window == other.window
        )

    def is_peer_of(self, other: Candidate) -> bool:
        """Whether a request that is valid for one is valid for the other."""
        return self._has_model_of(other) and self.target.tier == other.target.tier

    def may_hold_more_than(self, other: Candidate) -> bool:
        """If only one window is known, it may. If neither is, only a different model may."""
        ours, theirs = self.window, other.window
        if ours and theirs:
            return ours > theirs
        return ours != theirs or not self._has_model_of(other)

    def _has_model_of(self, other: Candidate) -> bool:
        return self.model == other.model and self.backend.settings.type == other.backend.settings.type


def generation_candidates(targets: list[Target], requested: str) -> list[Candidate]:
    """Drained replicas are among them only if there is no other."""
    replicas = [(target, replica) for target in targets for replica in target.pool.replicas]
    return [Candidate(*each, requested) for each in _undrained(replicas) or replicas]


def token_candidates(targets: list[Target], requested: str) -> list[Candidate]:
    """Only those of the first priority, because a fallback may have another vocabulary.

    Each gets a copy of its replica's health. Providers limit counting separately from generating, and a
    tokenizer's failure says nothing about the backend.
    """
    priority = min(targets, key=lambda target: target.tier).settings.priority
    first = [target for target in targets if target.settings.priority == priority]
    replicas = [(target, replica) for target in first for replica in target.pool.replicas]
    # A target with a tokenizer answers without its replica.
    usable = _undrained(replicas) or [pair for pair in replicas if pair[0].sources.tokenizer is not None]
    return [
        Candidate(target, replace(replica, health=Health(replica.health.ejected)), requested)
        for target, replica in usable
    ]


def _undrained(replicas: list[tuple[Target, Replica]]) -> list[tuple[Target, Replica]]:
    return [(target, replica) for target, replica in replicas if not replica.capacity.is_drained]
