"""Holding keys to their limits and budgets, in three steps.

A request is admitted before its body is read, which takes one request and one concurrent slot. Once its
prompt is counted, it reserves tokens and money. When it ends, it settles for what it really used.
"""

from gateway.auth.keys import Key
from gateway.config.schema import StoreSettings
from gateway.core.extras import require_extra
from gateway.limits.estimate import ReserveRequest
from gateway.limits.memory_store import MemoryStore
from gateway.limits.reservation import Reservation, Store


class Limiter:
    """Outlives reloads. Usage is kept under a key's name, and its limits come with each call."""

    def __init__(self, store: StoreSettings | None) -> None:
        self._store = _open_store(store)

    async def admit(self, key: Key, *, needs_tokens: bool = False) -> Reservation:
        """Raises a `GatewayError`, or returns a reservation that the caller must settle.

        With `needs_tokens`, a key that has no tokens left is refused now rather than after counting.
        """
        reservation = Reservation(key, self._store)
        request = ReserveRequest(1, min_tokens=1 if needs_tokens and key.limits.tokens_per_minute else 0)
        if key.is_limited and (decision := self._store.reserve(reservation, request)):
            try:
                await decision
            except BaseException:
                reservation.settle(0, 0.0)  # A cancellation can arrive just after the grant.
                raise
        return reservation

    async def close(self) -> None:
        await self._store.close()


def _open_store(settings: StoreSettings | None) -> Store:
    if settings is None:
        return MemoryStore()
    require_extra("redis", "redis")
    from gateway.limits.redis_store import RedisStore

    return RedisStore(settings)
