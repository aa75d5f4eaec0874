"""Usage in this process's memory, which is the default. With a ledger, budgets start from what that holds."""

import asyncio
import contextlib
import time
from collections import defaultdict
from collections.abc import Awaitable, Sequence

from gateway.auth.quota import Quota
from gateway.core.errors import GatewayError
from gateway.limits.quota_usage import QuotaUsage, reserve_together
from gateway.limits.reservation import Charge, Requests, needs_spending
from gateway.limits.spending import SpendingSource, spending_unknown


class MemoryStore:
    def __init__(self, ledger: SpendingSource | None = None) -> None:
        self._usage: defaultdict[str, QuotaUsage] = defaultdict(QuotaUsage)
        self._epoch = time.time() - time.monotonic()  # Setting the system's clock moves no window.
        self._unread_ledger = ledger
        self._restoring = asyncio.Lock()

    async def start(self) -> None:
        with contextlib.suppress(GatewayError):
            await self._restore()

    def reserve(self, requests: Requests) -> Awaitable[None] | None:
        if self._unread_ledger and needs_spending(requests):
            return self._restore_and_reserve(requests)
        now = self._epoch + time.monotonic()
        parts = [(self._usage[share.quota.usage_id], share.quota, request) for share, request in requests]
        for index, granted in enumerate(reserve_together(parts, now)):
            share, usage = requests[index][0], parts[index][0]
            share.amount.add(granted)
            share.record(usage.status(share.quota, now))
        return None

    def settle(self, charges: Sequence[Charge]) -> None:
        for share, tokens, usd in charges:
            usage = self._usage[share.quota.usage_id]
            usage.reserved.subtract(share.amount)
            usage.charge(tokens, usd, self._epoch + time.monotonic())

    def record_spending(self, quota: Quota, usd: float) -> None:
        self._usage[quota.usage_id].charge(0, usd, self._epoch + time.monotonic())

    async def close(self) -> None:
        """There is nothing to save."""

    async def _restore_and_reserve(self, requests: Requests) -> None:
        try:
            await self._restore()
        except GatewayError:
            raise spending_unknown() from None
        self.reserve(requests)

    async def _restore(self) -> None:
        async with self._restoring:
            if self._unread_ledger is not None:
                await self._unread_ledger.flush()
                for usage_id, spent in (await self._unread_ledger.spending()).spent.items():
                    self._usage[usage_id].spent = spent
                self._unread_ledger = None
