"""Holding keys and teams to their limits and budgets, in three steps.

A request is admitted before its body is read, which takes one request and one concurrent slot. Once its
prompt is counted, it reserves tokens and money. When it ends, it settles for what it really used. Each step
covers all of its quotas at once, so one that is refused by its team takes nothing from its key.
"""

from collections.abc import Sequence

from gateway.auth.keys import Key
from gateway.auth.quota import Quota
from gateway.config.schema import StoreSettings
from gateway.core.extras import require_extra
from gateway.core.usage import MAX_COST
from gateway.limits.estimate import ReserveRequest
from gateway.limits.memory_store import MemoryStore
from gateway.limits.quota_usage import QuotaStatus
from gateway.limits.reservation import Reservation, Share, Store
from gateway.limits.spending import SpendingSource


class Limiter:
    """Outlives reloads. Usage is kept under a quota's name, and its limits come with each call."""

    def __init__(self, store: StoreSettings | None, ledger: SpendingSource | None = None) -> None:
        self._store = _open_store(store, ledger)

    async def start(self) -> None:
        await self._store.start()

    def reservation(self, is_free: bool = False) -> Reservation:
        """An empty one, which the caller must settle."""
        return Reservation(self._store, is_free)

    async def admit(self, quotas: Sequence[Quota], *, needs_tokens: bool = False) -> Reservation:
        """Raises a `GatewayError`, or returns a reservation that the caller must settle."""
        reservation = self.reservation()
        try:
            await reservation.admit(quotas, needs_tokens)
        except BaseException:
            reservation.settle(0, 0.0)  # A cancellation can arrive just after the grant.
            raise
        return reservation

    def record_spending(self, key: Key, usd: float) -> None:
        """Charge the quotas that have no budget, so that one which is set later agrees with the ledger."""
        for access in key.access:
            if access.quota.budget is None:
                self._store.record_spending(access.quota, min(usd, MAX_COST))

    async def statuses(self, quotas: Sequence[Quota]) -> list[QuotaStatus | None]:
        """None while the store is down. Asking counts against nothing."""
        shares = [Share(quota) for quota in quotas]
        if shares and (answered := self._store.reserve([(share, ReserveRequest(0)) for share in shares])):
            await answered
        return [share.status for share in shares]

    async def close(self) -> None:
        await self._store.close()


def _open_store(settings: StoreSettings | None, ledger: SpendingSource | None) -> Store:
    if settings is None:
        return MemoryStore(ledger)
    require_extra("redis", "redis")
    from gateway.limits.redis_store import RedisStore

    return RedisStore(settings, ledger)
