"""A sum over the last minute."""

from collections import deque
from collections.abc import Iterable

from msgspec import Struct

WINDOW = 60
"""The seconds over which requests and tokens are limited."""


class Bucket(Struct, array_like=True, gc=False):
    """What was used in one second. It expires `WINDOW` seconds after the last addition to it."""

    expires: float
    amount: int


class SlidingWindow:
    """It has at most one bucket for each second, so its size does not depend on the request rate."""

    def __init__(self, buckets: Iterable[Bucket] = ()) -> None:
        self._buckets = deque(buckets)
        self.total = sum(bucket.amount for bucket in self._buckets)
        self.empty_at = self._buckets[-1].expires if self._buckets else 0.0

    def expire(self, now: float) -> None:
        while self._buckets and self._buckets[0].expires <= now:
            self.total -= self._buckets.popleft().amount

    def add(self, amount: int, now: float) -> None:
        expires = max(now + WINDOW, self.empty_at)
        if expires // 1 == self.empty_at // 1:
            last = self._buckets[-1]
            last.expires, last.amount = expires, last.amount + amount
        else:
            self.expire(now)
            self._buckets.append(Bucket(expires, amount))
        self.total += amount
        self.empty_at = expires

    def remove_one(self, added_at: float, now: float) -> None:
        """Undo an addition of 1, unless it has expired."""
        expires = added_at + WINDOW
        bucket = next((each for each in self._buckets if each.expires >= expires), None)
        if expires > now and bucket is not None and bucket.amount:
            bucket.amount -= 1
            self.total -= 1

    def seconds_until(self, total: int, now: float) -> float:
        """How long it takes for the sum to fall to `total`."""
        excess, moment = self.total - total, now
        for bucket in self._buckets:
            if excess <= 0:
                break
            excess, moment = excess - bucket.amount, bucket.expires
        return moment - now
