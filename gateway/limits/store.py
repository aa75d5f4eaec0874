"""Where ledgers are kept, and the default: in this process's memory."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Awaitable

from msgspec import Struct, field

from gateway.limits.claim import Claim
from gateway.limits.keys import Key
from gateway.limits.ledger import Held, Ledger


class Reservation(Struct):
    """One request's share of a key's limits."""

    key: Key
    held: Held = field(default_factory=Held)
    headers: dict[str, str] = {}
    released: bool = False


class Store(ABC):
    """A call takes effect whether or not what it returns is awaited, so cancellation cannot split one."""

    @abstractmethod
    def reserve(self, reservation: Reservation, claim: Claim) -> Awaitable[None] | None:
        """Add to a reservation. A refusal is raised at once, or else by what is returned."""

    @abstractmethod
    def release(self, reservation: Reservation, tokens: int, usd: float) -> Awaitable[None] | None:
        """Replace a reservation by what was used. What is returned ends when other gateways can see that."""

    @abstractmethod
    async def close(self) -> None: ...


class MemoryStore(Store):
    def __init__(self) -> None:
        self._ledgers: defaultdict[str, Ledger] = defaultdict(Ledger)
        self._epoch = time.time() - time.monotonic()  # Setting the system's clock moves no window.

    def reserve(self, reservation: Reservation, claim: Claim) -> None:
        key, now = reservation.key, self._epoch + time.monotonic()
        ledger = self._ledgers[key.name]
        grant = ledger.reserve(key, claim, now)
        if claim.requests:
            reservation.held = grant
        else:
            reservation.held.add(grant)
        reservation.headers = ledger.headers(key, now)

    def release(self, reservation: Reservation, tokens: int, usd: float) -> None:
        ledger = self._ledgers[reservation.key.name]
        ledger.held.remove(reservation.held)
        ledger.charge(tokens, usd, self._epoch + time.monotonic())

    async def close(self) -> None:
        """There is nothing to hand over."""
