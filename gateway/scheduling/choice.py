"""What the scheduler is asked: a request, and the replicas that could serve it."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Generic, Protocol, TypeVar

from msgspec import Struct, field

from gateway.config.schema import QueueSettings
from gateway.scheduling import balance
from gateway.scheduling.capacity import Capacity
from gateway.scheduling.conversations import Continuation
from gateway.scheduling.prompt import HashedPrompt
from gateway.scheduling.replica_state import ReplicaState


class Choice(balance.Choice, Protocol):
    """One replica, and the request as it was prepared for it."""

    state: ReplicaState
    capacity: Capacity
    prompt: HashedPrompt
    continuation: Continuation | None
    input_tokens: int
    max_output: int
    """These two are for a provider's quota."""

    @property
    def tier(self) -> object:
        """Equally preferred replicas have the same."""


C = TypeVar("C", bound=Choice)


class Ticket(Struct, gc=False):
    """Who asks. A request keeps one ticket through all its attempts."""

    model: str
    settings: QueueSettings
    client: str
    priority: int = 0
    weight: float = 1.0
    is_stream: bool = False
    sharing_team: str | None = None
    """Set if `weight` is that of a team, whose waiting clients divide it."""
    number: int = field(default_factory=itertools.count().__next__)
    """Its place in the order of arrival."""
    waited: float | None = None
    """Seconds in all. None if it never had to."""
    spills: int = 0
    """How often it has moved on to later targets."""

    @property
    def owner(self) -> int:
        """Whose conversations its prompt is compared with. It is the same in every process."""
        names = f"{len(self.client)}:{self.client}{self.model}".encode(errors="replace")
        return int.from_bytes(blake2b(names, digest_size=8).digest())


class PendingRequest(Struct, Generic[C]):
    ticket: Ticket
    choices: Callable[[], Sequence[C]]
    """The replicas that it may go to now, the best tier first. It has several tiers only after a spill.
    With none, the caller has to look at its targets again."""
    balancer: Callable[[Sequence[C]], C] | None = None
    """None is `balance: tokens`."""
    spill: Callable[[], bool] = lambda: False
    """Adds the next tier to its choices, if it has one."""
