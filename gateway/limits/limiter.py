"""Admission against a key's limits and budget: reserve first, then settle on what was used."""

from __future__ import annotations

from collections.abc import Awaitable

from gateway.auth.keys import Key
from gateway.config.schema import StoreSettings
from gateway.core.extras import require_extra
from gateway.limits.claim import Claim, Demand, claim_for
from gateway.limits.ledger import Held, exceeds_token_limit
from gateway.limits.store import MemoryStore, Reservation, Store

__all__ = ["Demand", "Lease", "Limiter"]

# Usage is a backend's word. No nonsense in it may refund a key, or swamp the sums that later charges join.
_MAX_TOKENS_USED = 10**9
_MAX_COST = 1e6

_NOTHING = Held()


class Limiter:
    """Outlives reloads. Usage is kept under a key's name, and its limits come with each call."""

    def __init__(self, store: StoreSettings | None) -> None:
        self._store = _open_store(store)

    async def admit(self, key: Key, demand: Demand, headers: dict[str, str] | None = None) -> Lease:
        """Reserve for a request, or raise a `GatewayError`. The caller must settle the lease."""
        lease = Lease(key, {} if headers is None else headers, _NOTHING, False, self._store)
        if key.is_limited and (decision := self._store.reserve(lease, claim_for(key, demand))) is not None:
            try:
                await decision
            except BaseException:
                lease.settle(0, 0.0)  # A cancellation can arrive just after the grant.
                raise
        return lease

    async def close(self) -> None:
        await self._store.close()


class Lease(Reservation):
    """An admitted request."""

    store: Store

    async def grow(self, demand: Demand) -> None:
        """Cover another target's demand too. After a refusal the lease holds what it held before."""
        if self.released or not self.key.meters_tokens:
            return
        whole, held = claim_for(self.key, demand), self.held
        limit = self.key.limits.tokens_per_minute
        if limit is not None and whole.least_tokens > limit:
            raise exceeds_token_limit(whole.least_tokens, limit)
        more = Claim(0)
        if whole.least_tokens > held.tokens:
            more.least_tokens = whole.least_tokens - held.tokens
            more.most_tokens = whole.most_tokens - held.tokens
        if whole.least_usd > held.usd:
            more.least_usd = whole.least_usd - held.usd
            more.most_usd = whole.most_usd - held.usd
        if (more.least_tokens or more.least_usd) and (decision := self.store.reserve(self, more)):
            await decision

    def settle(self, tokens: int, cost: float) -> Awaitable[None] | None:
        """Charge what was used in place of the reservation. Only the first call counts.

        What is returned ends when other gateways can see that. Cancelling it ends only the wait.
        """
        key = self.key
        if self.released or not key.is_limited:
            return None
        self.released = True
        if tokens < 0 or not key.limits.tokens_per_minute:
            tokens = 0
        elif tokens > _MAX_TOKENS_USED:
            tokens = _MAX_TOKENS_USED
        cost = min(cost, _MAX_COST) if key.budget is not None and cost > 0 else 0.0
        return self.store.release(self, tokens, cost)


def _open_store(settings: StoreSettings | None) -> Store:
    if settings is None:
        return MemoryStore()
    require_extra("redis", "redis")
    from gateway.limits.redis_store import RedisStore

    return RedisStore(settings)
