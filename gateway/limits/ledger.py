"""One key's accounts, and the rules of admission. No I/O: the time is an argument.

A request holds its reservation for as long as it runs, and its real usage enters the window when it
ends. So whenever a request is admitted, every token of the last 60 seconds is in one or the other.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from math import ceil

from msgspec import Struct

from gateway.auth.keys import WINDOW, Key
from gateway.core.errors import GatewayError
from gateway.limits.claim import Claim

ROUNDING = 1e-9
"""USD by which a sum of floats may exceed a budget, so that 3 x 0.1 fits in 0.3."""

_TICK = 1e-6
"""Taken off before rounding up, since (now + 60) - now can be a little over 60."""

_SOON = 1.0
"""The wait when only running requests are in the way: any of them may end, with little used, at once."""


class Held(Struct, gc=False):
    """What one running request has reserved, or several together."""

    requests: int = 0
    tokens: int = 0
    usd: float = 0.0

    def add(self, other: Held) -> None:
        self.requests += other.requests
        self.tokens += other.tokens
        if other.usd:
            self.usd += other.usd

    def remove(self, other: Held) -> None:
        self.requests -= other.requests
        self.tokens -= other.tokens
        if other.usd:
            self.usd = self.usd - other.usd if self.requests else 0.0  # Rounding errors do not pile up.


class Bucket(Struct, array_like=True, gc=False):
    """What was used in one second. It leaves the window with the last addition to it."""

    expires: float
    amount: int


class Window:
    """A sum over the last `WINDOW` seconds, in at most one bucket for each."""

    __slots__ = ("_buckets", "_second_ends", "last", "total")

    def __init__(self, buckets: Iterable[Bucket] = ()) -> None:
        self._buckets = deque(buckets)
        self.total = sum(bucket.amount for bucket in self._buckets)
        self.last = self._buckets[-1] if self._buckets else Bucket(0.0, 0)
        self._second_ends = self.last.expires // 1 + 1
        """An addition that expires before this joins `last`."""

    def slide(self, now: float) -> float:
        """Returns the time before which there is nothing more to slide out."""
        buckets = self._buckets
        while buckets and buckets[0].expires <= now:
            self.total -= buckets.popleft().amount
        return buckets[0].expires if buckets else now + WINDOW

    def add(self, amount: int, now: float) -> None:
        expires = now + WINDOW
        self.total += amount
        if expires < self._second_ends:
            last = self.last
            last.amount += amount
            if expires > last.expires:
                last.expires = expires
        else:
            self.slide(now)
            self.last, self._second_ends = Bucket(expires, amount), expires // 1 + 1
            self._buckets.append(self.last)

    def seconds_until(self, total: int, now: float) -> float:
        """How long it takes for the sum to fall to `total`."""
        excess, moment = self.total - total, now
        for bucket in self._buckets:
            if excess <= 0:
                break
            excess, moment = excess - bucket.amount, bucket.expires
        return moment - now

    def reset(self, now: float) -> str:
        """How long it takes for all to leave, as a header says it."""
        return f"{max(ceil(self.last.expires - now - _TICK), 0)}s"


class Ledger:
    """`sync.lua` makes the same decisions as `reserve`: change them together."""

    __slots__ = ("_next_expiry", "held", "requests", "spent", "tokens")

    def __init__(self, requests: Iterable[Bucket] = (), tokens: Iterable[Bucket] = ()) -> None:
        self.requests = Window(requests)
        self.tokens = Window(tokens)
        self.held = Held()
        self.spent: dict[str, float] = {}
        """USD, by the name of the period."""
        self._next_expiry = 0.0

    def reserve(self, key: Key, claim: Claim, now: float) -> Held:
        """Take all of a claim or nothing. A refusal is a `GatewayError`."""
        if now >= self._next_expiry:
            self._next_expiry = min(self.requests.slide(now), self.tokens.slide(now))
        limits, held = key.limits, self.held
        tokens, usd = claim.most_tokens, claim.most_usd
        if tokens and tokens > (left := (limits.tokens_per_minute or 0) - self.tokens.total - held.tokens):
            if claim.least_tokens > left:
                raise self._refusal(key, claim, now)
            tokens = left
        if usd and usd > (usd_left := self._unspent(key, now) - held.usd):
            if claim.least_usd > usd_left:
                raise self._refusal(key, claim, now)
            usd = usd_left
        if claim.requests:
            if limits.concurrent is not None and held.requests >= limits.concurrent:
                raise self._refusal(key, claim, now)
            if limits.requests_per_minute is not None:
                if self.requests.total >= limits.requests_per_minute:
                    raise self._refusal(key, claim, now)
                self.requests.add(1, now)
        grant = Held(claim.requests, tokens, usd)
        held.add(grant)
        return grant

    def write_headers(self, headers: dict[str, str], key: Key, now: float) -> None:
        """OpenAI's. A limit is reset when all that counts against it has left the window."""
        headers |= key.full_headers
        if (limit := key.limits.requests_per_minute) is not None:
            if (left := limit - self.requests.total) > 0:
                headers["x-ratelimit-remaining-requests"] = f"{left}"
            if self.requests.last.expires != now + WINDOW:
                headers["x-ratelimit-reset-requests"] = self.requests.reset(now)
        if (limit := key.limits.tokens_per_minute) is not None:
            if (left := limit - self.tokens.total - self.held.tokens) > 0:
                headers["x-ratelimit-remaining-tokens"] = f"{left}"
            if not self.held.tokens:
                headers["x-ratelimit-reset-tokens"] = self.tokens.reset(now)

    def spend(self, usd: float, now: float) -> None:
        self.spent = {name: self.spent.get(name, 0.0) + usd for name in periods(now).values()}

    def _unspent(self, key: Key, now: float) -> float:
        assert key.budget is not None
        return key.budget.usd + ROUNDING - self.spent.get(periods(now)[key.budget.per], 0.0)

    def _refusal(self, key: Key, claim: Claim, now: float) -> GatewayError:
        limit = key.limits.tokens_per_minute
        if limit is not None and claim.least_tokens > limit:
            error = exceeds_token_limit(claim.least_tokens, limit)
        else:
            # A retry can only succeed once the slowest obstacle has gone.
            wait, code, message = max(self._obstacles(key, claim, now))
            error = GatewayError(429, message, code=code, retry_after=max(ceil(wait - _TICK), 1))
        self.write_headers(error.headers, key, now)
        return error

    def _obstacles(self, key: Key, claim: Claim, now: float) -> Iterator[tuple[float, str, str]]:
        """The wait, error code and message for each limit that the claim would pass."""
        code, limits = "rate_limit_exceeded", key.limits
        limit = limits.requests_per_minute
        if claim.requests and limit is not None and self.requests.total >= limit:
            wait = self.requests.seconds_until(limit - 1, now)
            yield wait, code, f"This key has reached its limit of {limit} requests per minute."
        limit = limits.concurrent
        if claim.requests and limit is not None and self.held.requests >= limit:
            yield _SOON, code, f"This key has reached its limit of {limit} concurrent requests."
        limit = limits.tokens_per_minute
        tokens_left = max((limit or 0) - self.tokens.total - self.held.tokens, 0)
        if limit is not None and claim.least_tokens > tokens_left:
            message = (
                f"This key has {tokens_left} of its {limit} tokens per minute left, "
                f"and the request needs {claim.least_tokens}."
            )
            yield max(self.tokens.seconds_until(limit - claim.least_tokens, now), _SOON), code, message
        if key.budget is not None and claim.least_usd:
            unspent = self._unspent(key, now)
            if claim.least_usd > (usd_left := unspent - self.held.usd):
                message = (
                    f"This key has {_dollars(max(usd_left, 0))} of its budget of {_dollars(key.budget.usd)} "
                    f"per {key.budget.per} left, and the request may cost {_dollars(claim.least_usd)}."
                )
                wait = _period_end(key.budget.per, now) - now if claim.least_usd > unspent else _SOON
                yield wait, "budget_exceeded", message


def exceeds_token_limit(tokens: int, limit: int) -> GatewayError:
    message = (
        f"The prompt and the maximum output come to {tokens} tokens, and this key may use {limit} per "
        "minute. Shorten the prompt or lower the maximum."
    )
    return GatewayError(400, message, code="exceeds_token_limit")


def periods(now: float) -> dict[str, str]:
    """The names of the day and the month, in UTC."""
    day = datetime.fromtimestamp(now, UTC).date().isoformat()
    return {"day": day, "month": day[:7]}


def _period_end(per: str, now: float) -> float:
    midnight = datetime.fromtimestamp(now, UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    if per == "day":
        return (midnight + timedelta(days=1)).timestamp()
    return (midnight.replace(day=1) + timedelta(days=31)).replace(day=1).timestamp()


def _dollars(usd: float) -> str:
    return "$" + f"{usd:.8f}".rstrip("0").rstrip(".")
