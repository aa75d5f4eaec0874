"""Keys' usage in this process's memory, which is the default."""

import time
from collections import defaultdict

from gateway.limits.estimate import ReserveRequest
from gateway.limits.key_usage import KeyUsage
from gateway.limits.reservation import Reservation


class MemoryStore:
    def __init__(self) -> None:
        self._usage: defaultdict[str, KeyUsage] = defaultdict(KeyUsage)
        self._epoch = time.time() - time.monotonic()  # Setting the system's clock moves no window.

    def reserve(self, reservation: Reservation, request: ReserveRequest) -> None:
        usage, now = self._usage[reservation.key.usage_id], self._epoch + time.monotonic()
        reservation.amount.add(usage.reserve(reservation.key, request, now))
        reservation.limit_status = usage.status(now)

    def settle(self, reservation: Reservation, tokens: int, usd: float) -> None:
        usage = self._usage[reservation.key.usage_id]
        usage.reserved.subtract(reservation.amount)
        usage.charge(tokens, usd, self._epoch + time.monotonic())

    async def close(self) -> None:
        """There is nothing to save."""
