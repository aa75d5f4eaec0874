"""What one quota has used and reserved, and the rules of admission. No I/O: the time is an argument.

A request keeps its reservation for as long as it runs, and its real usage enters the window when it
ends. So whenever a request is admitted, every token of the last 60 seconds is in one or the other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from math import ceil
from typing import NamedTuple

from msgspec import Struct

from gateway.auth.quota import Quota
from gateway.core.errors import GatewayError
from gateway.core.periods import period_end, periods
from gateway.limits.estimate import ReserveRequest
from gateway.limits.window import WINDOW, Bucket, SlidingWindow

ROUNDING = 1e-9
"""USD by which a sum of floats may exceed a budget, so that 3 x 0.1 fits in 0.3."""

_SHORT_WAIT = 1.0
"""The wait when only running requests are in the way, since any of them may end at once."""


class Amount(Struct, gc=False):
    """What one running request has reserved, or several together."""

    requests: int = 0
    tokens: int = 0
    usd: float = 0.0

    def add(self, other: Amount) -> None:
        self.requests += other.requests
        self.tokens += other.tokens
        self.usd += other.usd

    def subtract(self, other: Amount) -> None:
        self.requests -= other.requests
        self.tokens -= other.tokens
        self.usd = self.usd - other.usd if self.requests else 0.0  # Rounding errors do not pile up.


class QuotaStatus(Struct, gc=False):
    """What counted against a quota at one moment, and the seconds until its windows would be empty."""

    quota: Quota
    now: float
    requests: int
    requests_reset: float
    tokens: int
    tokens_reset: float
    running: int
    spent: float
    reserved_usd: float


def rate_limit_headers(statuses: Iterable[QuotaStatus]) -> dict[str, str]:
    """As OpenAI names them. Of several limits, they show the one that has the least left."""
    requests, tokens = [], []
    for status in statuses:
        if limit := status.quota.limits.requests_per_minute:
            requests.append((limit - status.requests, limit, status.requests_reset))
        if limit := status.quota.limits.tokens_per_minute:
            tokens.append((limit - status.tokens, limit, status.tokens_reset))
    headers = {}
    for unit, limits in ("requests", requests), ("tokens", tokens):
        if limits:
            left, limit, reset = min(limits)
            headers[f"x-ratelimit-limit-{unit}"] = f"{limit}"
            headers[f"x-ratelimit-remaining-{unit}"] = f"{max(left, 0)}"
            headers[f"x-ratelimit-reset-{unit}"] = f"{_round_up(reset)}s"
    return headers


class ExceededLimit(NamedTuple):
    wait: float
    """Seconds until a retry could succeed."""
    code: str
    message: str


class QuotaUsage:
    def __init__(self, requests: Iterable[Bucket] = (), tokens: Iterable[Bucket] = ()) -> None:
        self.requests = SlidingWindow(requests)
        self.tokens = SlidingWindow(tokens)
        self.reserved = Amount()
        self.spent: dict[str, float] = {}
        """USD, by the name of the period."""

    def offer(self, quota: Quota, request: ReserveRequest, now: float) -> Amount | None:
        """What could be reserved. None if that is less than the request's minimums."""
        offered = Amount(request.requests)
        self.requests.expire(now)
        self.tokens.expire(now)
        if request.requests and (self._at_request_limit(quota) or self._at_concurrency_limit(quota)):
            return None
        fits = True
        if request.min_tokens:
            offered.tokens = min(request.max_tokens, left := self._tokens_left(quota))
            fits &= request.min_tokens <= left
        if request.min_usd:
            offered.usd = min(request.max_usd, usd_left := self._unspent(quota, now) - self.reserved.usd)
            fits &= request.min_usd <= usd_left
        return offered if fits else None

    def reserve(self, quota: Quota, amount: Amount, now: float) -> None:
        if amount.requests and quota.limits.requests_per_minute is not None:
            self.requests.add(1, now)
        self.reserved.add(amount)

    def charge(self, tokens: int, usd: float, now: float) -> None:
        if tokens:
            self.tokens.add(tokens, now)
        if usd:
            self.spent = {name: self.spent.get(name, 0.0) + usd for name in periods(now).values()}

    def status(self, quota: Quota, now: float) -> QuotaStatus:
        requests, tokens, reserved = self.requests, self.tokens, self.reserved
        return QuotaStatus(
            quota,
            now,
            requests.total,
            requests.empty_at - now,
            tokens.total + reserved.tokens,
            WINDOW if reserved.tokens else tokens.empty_at - now,
            reserved.requests,
            self._spent(quota, now),
            reserved.usd,
        )

    def exceeded_limits(self, quota: Quota, request: ReserveRequest, now: float) -> Iterator[ExceededLimit]:
        code, limits, owner = "rate_limit_exceeded", quota.limits, quota.owner
        if request.requests and (limit := limits.requests_per_minute) and self._at_request_limit(quota):
            wait = self.requests.seconds_until(limit - 1, now)
            message = f"{owner} has reached its limit of {limit} requests per minute. {_retry_in(wait)}"
            yield ExceededLimit(wait, code, message)
        if request.requests and self._at_concurrency_limit(quota):
            reached = f"{owner} has reached its limit of {limits.concurrent} concurrent requests."
            yield ExceededLimit(_SHORT_WAIT, code, f"{reached} Try again when one has ended.")
        if (limit := limits.tokens_per_minute) and request.min_tokens > (left := self._tokens_left(quota)):
            need = f", and the request needs {request.min_tokens}" if request.max_tokens else ""
            wait = max(self.tokens.seconds_until(limit - request.min_tokens, now), _SHORT_WAIT)
            message = f"{owner} has {left} of its {limit} tokens per minute left{need}. {_retry_in(wait)}"
            yield ExceededLimit(wait, code, message)
        if (budget := quota.budget) is not None and request.min_usd:
            unspent, end = self._unspent(quota, now), period_end(budget.per, now)
            if request.min_usd > (usd_left := unspent - self.reserved.usd):
                wait = end.timestamp() - now if request.min_usd > unspent else _SHORT_WAIT
                message = (
                    f"{owner} has {_dollars(max(usd_left, 0))} of its budget of {_dollars(budget.usd)} per "
                    f"{budget.per} left, and the request may cost {_dollars(request.min_usd)}. "
                    f"The budget resets on {end.date()} at 00:00 UTC."
                )
                yield ExceededLimit(wait, "budget_exceeded", message)

    def _at_request_limit(self, quota: Quota) -> bool:
        return (limit := quota.limits.requests_per_minute) is not None and self.requests.total >= limit

    def _at_concurrency_limit(self, quota: Quota) -> bool:
        return (limit := quota.limits.concurrent) is not None and self.reserved.requests >= limit

    def _tokens_left(self, quota: Quota) -> int:
        return max((quota.limits.tokens_per_minute or 0) - self.tokens.total - self.reserved.tokens, 0)

    def _spent(self, quota: Quota, now: float) -> float:
        return self.spent.get(periods(now)[quota.budget.per], 0.0) if quota.budget else 0.0

    def _unspent(self, quota: Quota, now: float) -> float:
        assert quota.budget is not None
        return quota.budget.usd + ROUNDING - self._spent(quota, now)


def reserve_together(parts: Sequence[tuple[QuotaUsage, Quota, ReserveRequest]], now: float) -> list[Amount]:
    """Reserve against every quota, or raise a `GatewayError` and reserve against none.

    `sync.lua` makes the same decisions: change them together.
    """
    offers = [offer for usage, quota, request in parts if (offer := usage.offer(quota, request, now))]
    if len(offers) < len(parts):
        for usage, _, request in parts:
            usage.requests.remove_one(request.admitted_at, now)
        error = _refusal(parts, now)
        error.headers |= rate_limit_headers(usage.status(quota, now) for usage, quota, _ in parts)
        raise error
    for (usage, quota, _), offer in zip(parts, offers, strict=True):
        usage.reserve(quota, offer, now)
    return offers


def exceeds_token_limit(quota: Quota, tokens: int) -> GatewayError | None:
    if (limit := quota.limits.tokens_per_minute) is None or tokens <= limit:
        return None
    message = (
        f"{quota.owner} may use {limit} tokens per minute, and the prompt and the maximum output come to "
        f"{tokens} tokens. Shorten the prompt or lower the maximum."
    )
    return GatewayError(400, message, code="exceeds_token_limit")


def _refusal(parts: Sequence[tuple[QuotaUsage, Quota, ReserveRequest]], now: float) -> GatewayError:
    for _, quota, request in parts:
        if error := exceeds_token_limit(quota, request.min_tokens):
            return error
    # A retry can only succeed once the slowest limit allows it.
    wait, code, message = max(
        each for usage, quota, request in parts for each in usage.exceeded_limits(quota, request, now)
    )
    error = GatewayError(429, message, code=code, retry_after=max(_round_up(wait), 1))
    if code == "budget_exceeded":
        error.should_retry = False  # SDKs would sleep for Retry-After, which is days.
    return error


def _retry_in(seconds: float) -> str:
    return f"Try again in {max(_round_up(seconds), 1)} s."


def _round_up(seconds: float) -> int:
    # In floats, (now + 60) - now can be a little over 60.
    return ceil(seconds - 1e-6) if seconds > 0 else 0


def _dollars(usd: float) -> str:
    return "$" + f"{usd:.8f}".rstrip("0").rstrip(".")
