"""Where ledgers are kept, and the default: in this process's memory."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Awaitable

from msgspec import Struct

from gateway.auth.keys import Key
from gateway.limits.claim import Claim
from gateway.limits.ledger import Held, Ledger


class Reservation(Struct, gc=False):
    """One request's share of a key's limits."""

    key: Key
    headers: dict[str, str]
    """The state of the limits is written here, for the client."""
    held: Held
    released: bool

    def add(self, grant: Held) -> None:
        held = self.held
        self.held = Held(held.requests + grant.requests, held.tokens + grant.tokens, held.usd + grant.usd)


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
        if claim.requests:
            reservation.held = ledger.reserve(key, claim, now)
        else:
            reservation.add(ledger.reserve(key, claim, now))
        ledger.write_headers(reservation.headers, key, now)

    def release(self, reservation: Reservation, tokens: int, usd: float) -> None:
        ledger, now = self._ledgers[reservation.key.name], self._epoch + time.monotonic()
        ledger.held.remove(reservation.held)
        if tokens:
            ledger.tokens.add(tokens, now)
        if usd:
            ledger.spend(usd, now)

    async def close(self) -> None:
        """There is nothing to hand over."""
