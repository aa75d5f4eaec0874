"""What one key has used and reserved, and the rules of admission. No I/O: the time is an argument.

A request keeps its reservation for as long as it runs, and its real usage enters the window when it
ends. So whenever a request is admitted, every token of the last 60 seconds is in one or the other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from math import ceil

from msgspec import Struct

from gateway.auth.keys import Key
from gateway.core.errors import GatewayError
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


class RateLimitStatus(Struct, gc=False):
    """What counted against a key's rate limits at one moment, and the seconds until none of it would."""

    now: float
    requests: int
    requests_reset: float
    tokens: int
    tokens_reset: float

    def headers(self, key: Key) -> dict[str, str]:
        """As OpenAI names them."""
        headers = {}
        if (limit := key.limits.requests_per_minute) is not None:
            headers["x-ratelimit-limit-requests"] = f"{limit}"
            headers["x-ratelimit-remaining-requests"] = f"{max(limit - self.requests, 0)}"
            headers["x-ratelimit-reset-requests"] = f"{_round_up(self.requests_reset)}s"
        if (limit := key.limits.tokens_per_minute) is not None:
            headers["x-ratelimit-limit-tokens"] = f"{limit}"
            headers["x-ratelimit-remaining-tokens"] = f"{max(limit - self.tokens, 0)}"
            headers["x-ratelimit-reset-tokens"] = f"{_round_up(self.tokens_reset)}s"
        return headers


class KeyUsage:
    """`sync.lua` makes the same decisions as `reserve`: change them together."""

    def __init__(self, requests: Iterable[Bucket] = (), tokens: Iterable[Bucket] = ()) -> None:
        self.requests = SlidingWindow(requests)
        self.tokens = SlidingWindow(tokens)
        self.reserved = Amount()
        self.spent: dict[str, float] = {}
        """USD, by the name of the period."""

    def reserve(self, key: Key, request: ReserveRequest, now: float) -> Amount:
        """Reserve against every limit, or raise a `GatewayError` and reserve nothing."""
        limits, granted = key.limits, Amount(request.requests)
        self.requests.expire(now)
        self.tokens.expire(now)
        fits = not request.requests or not (self._at_request_limit(key) or self._at_concurrency_limit(key))
        if request.min_tokens:
            granted.tokens = min(request.max_tokens, left := self._tokens_left(key))
            fits &= request.min_tokens <= left
        if request.min_usd:
            granted.usd = min(request.max_usd, usd_left := self._unspent(key, now) - self.reserved.usd)
            fits &= request.min_usd <= usd_left
        if not fits:
            self.requests.remove_one(request.admitted_at, now)
            raise self._refusal(key, request, now)
        if request.requests and limits.requests_per_minute is not None:
            self.requests.add(1, now)
        self.reserved.add(granted)
        return granted

    def charge(self, tokens: int, usd: float, now: float) -> None:
        if tokens:
            self.tokens.add(tokens, now)
        if usd:
            self.spent = {name: self.spent.get(name, 0.0) + usd for name in periods(now).values()}

    def status(self, now: float) -> RateLimitStatus:
        requests, tokens, reserved = self.requests, self.tokens, self.reserved.tokens
        tokens_reset = WINDOW if reserved else tokens.empty_at - now
        return RateLimitStatus(
            now, requests.total, requests.empty_at - now, tokens.total + reserved, tokens_reset
        )

    def _at_request_limit(self, key: Key) -> bool:
        return (limit := key.limits.requests_per_minute) is not None and self.requests.total >= limit

    def _at_concurrency_limit(self, key: Key) -> bool:
        return (limit := key.limits.concurrent) is not None and self.reserved.requests >= limit

    def _tokens_left(self, key: Key) -> int:
        return max((key.limits.tokens_per_minute or 0) - self.tokens.total - self.reserved.tokens, 0)

    def _unspent(self, key: Key, now: float) -> float:
        assert key.budget is not None
        return key.budget.usd + ROUNDING - self.spent.get(periods(now)[key.budget.per], 0.0)

    def _refusal(self, key: Key, request: ReserveRequest, now: float) -> GatewayError:
        limit = key.limits.tokens_per_minute
        if limit is not None and request.min_tokens > limit:
            error = exceeds_token_limit(request.min_tokens, limit)
        else:
            # A retry can only succeed once the slowest limit allows it.
            wait, code, message = max(self._exceeded_limits(key, request, now))
            error = GatewayError(429, message, code=code, retry_after=max(_round_up(wait), 1))
            if code == "budget_exceeded":
                error.should_retry = False  # SDKs would sleep for Retry-After, which is days.
        error.headers |= self.status(now).headers(key)
        return error

    def _exceeded_limits(
        self, key: Key, request: ReserveRequest, now: float
    ) -> Iterator[tuple[float, str, str]]:
        """The wait, error code and message of each."""
        code, limits = "rate_limit_exceeded", key.limits
        if request.requests and (limit := limits.requests_per_minute) and self._at_request_limit(key):
            wait = self.requests.seconds_until(limit - 1, now)
            yield wait, code, f"This key has reached its limit of {limit} requests per minute."
        if request.requests and self._at_concurrency_limit(key):
            yield (
                _SHORT_WAIT,
                code,
                f"This key has reached its limit of {limits.concurrent} concurrent requests.",
            )
        if (limit := limits.tokens_per_minute) and request.min_tokens > (left := self._tokens_left(key)):
            need = f", and the request needs {request.min_tokens}" if request.max_tokens else ""
            wait = max(self.tokens.seconds_until(limit - request.min_tokens, now), _SHORT_WAIT)
            yield wait, code, f"This key has {left} of its {limit} tokens per minute left{need}."
        if key.budget is not None and request.min_usd:
            unspent = self._unspent(key, now)
            if request.min_usd > (usd_left := unspent - self.reserved.usd):
                message = (
                    f"This key has {_dollars(max(usd_left, 0))} of its budget of {_dollars(key.budget.usd)} "
                    f"per {key.budget.per} left, and the request may cost {_dollars(request.min_usd)}."
                )
                wait = _period_end(key.budget.per, now) - now if request.min_usd > unspent else _SHORT_WAIT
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


def _round_up(seconds: float) -> int:
    # In floats, (now + 60) - now can be a little over 60.
    return ceil(seconds - 1e-6) if seconds > 0 else 0


def _dollars(usd: float) -> str:
    return "$" + f"{usd:.8f}".rstrip("0").rstrip(".")
