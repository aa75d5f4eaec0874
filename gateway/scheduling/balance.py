"""The balancers that know nothing of tokens. `policy.py` has the one that does."""

from __future__ import annotations

import random
from collections.abc import Iterable, Sequence
from hashlib import blake2b
from math import log
from typing import Protocol, TypeVar

# `by_prefix` skips a replica that has OVERLOAD times its share of the running requests, plus SLACK.
# Among few requests an uneven spread is chance, and is not worth a cache miss.
OVERLOAD = 1.25
SLACK = 2


class Choice(Protocol):
    @property
    def id(self) -> str:
        """The same in every gateway process."""

    @property
    def weight(self) -> float:
        """Above 0."""

    @property
    def in_flight(self) -> int:
        """This process's own requests."""


C = TypeVar("C", bound=Choice)


def weighted(candidates: Sequence[C]) -> C:
    """At random, in proportion to weight."""
    if len(candidates) == 1:
        return candidates[0]
    return random.choices(candidates, [candidate.weight for candidate in candidates])[0]


def least_busy(candidates: Sequence[C]) -> C:
    """The fewest running requests for its weight. Ties are drawn, so idle processes do not all pick one."""
    loads = [candidate.in_flight / candidate.weight for candidate in candidates]
    least = min(loads)
    return weighted([candidate for candidate, load in zip(candidates, loads, strict=True) if load == least])


def by_prefix(candidates: Sequence[C], affinity: bytes) -> C:
    """Rendezvous hashing with bounded loads.

    Every process ranks the replicas alike for one affinity, and takes the first that is not overloaded.
    So a conversation spills to the same second choice each time, and a replica that comes or goes moves
    only its own conversations.
    """
    if len(candidates) == 1:
        return candidates[0]
    running = sum(candidate.in_flight for candidate in candidates)
    allowance = OVERLOAD * running / sum(candidate.weight for candidate in candidates)
    # Never empty, since some replica has no more than its share.
    with_room = (each for each in candidates if each.in_flight < allowance * each.weight + SLACK)
    return by_hash(with_room, affinity)


def by_hash(candidates: Iterable[C], affinity: bytes) -> C:
    return min(candidates, key=lambda candidate: _distance(candidate, affinity))


def _distance(candidate: Choice, affinity: bytes) -> float:
    """Exponentially distributed at the rate `weight`, so each is the nearest in proportion to its weight."""
    digest = blake2b(affinity + candidate.id.encode(), digest_size=6).digest()
    return -log((int.from_bytes(digest) + 1) / 2**48) / candidate.weight
