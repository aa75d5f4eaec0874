"""One request's share of its key's limits, and the interface of the store that keeps track of it."""

from __future__ import annotations

from collections.abc import Awaitable
from typing import Protocol

from gateway.auth.keys import Key
from gateway.limits.estimate import ReserveRequest, UsageEstimate, to_reserve
from gateway.limits.key_usage import Amount, RateLimitStatus, exceeds_token_limit

# A backend may report nonsense. That must neither refund a key nor make later charges round to nothing.
_MAX_TOKENS_USED = 10**9
_MAX_COST = 1e6


class Store(Protocol):
    """A call takes effect whether or not its result is awaited, so a cancellation cannot split one."""

    def reserve(self, reservation: Reservation, request: ReserveRequest) -> Awaitable[None] | None:
        """Add to a reservation. A refusal is raised at once, or by the result."""

    def settle(self, reservation: Reservation, tokens: int, usd: float) -> Awaitable[None] | None:
        """Replace a reservation by what was used. The result ends when other gateways can see that."""

    async def close(self) -> None: ...


class Reservation:
    def __init__(self, key: Key, store: Store) -> None:
        self.key = key
        self.amount = Amount()
        self.limit_status: RateLimitStatus | None = None
        """The key's limits when this was last added to. None while the store is down."""
        self.is_settled = False
        self._store = store

    @property
    def headers(self) -> dict[str, str]:
        return self.limit_status.headers(self.key) if self.limit_status else {}

    async def reserve(self, estimate: UsageEstimate, refund_request: bool = False) -> None:
        """Reserve what `estimate` needs beyond the present amount. A refusal leaves that amount as it is.

        With `refund_request`, a refused request no longer counts against `requests_per_minute`.
        """
        if self.is_settled or not self.key.meters_tokens:
            return
        whole, amount, more = to_reserve(self.key, estimate), self.amount, ReserveRequest(0)
        if refund_request and self.limit_status is not None:
            more.admitted_at = self.limit_status.now
        elif (limit := self.key.limits.tokens_per_minute) is not None and whole.min_tokens > limit:
            raise exceeds_token_limit(whole.min_tokens, limit)
        if whole.min_tokens > amount.tokens:
            more.min_tokens, more.max_tokens = (
                whole.min_tokens - amount.tokens,
                whole.max_tokens - amount.tokens,
            )
        if whole.min_usd > amount.usd:
            more.min_usd, more.max_usd = whole.min_usd - amount.usd, whole.max_usd - amount.usd
        if (more.min_tokens or more.min_usd) and (decision := self._store.reserve(self, more)):
            await decision

    def settle(self, tokens: int, cost: float) -> Awaitable[None] | None:
        """Charge what was used in place of the reservation. Only the first call counts.

        The result ends when other gateways can see the charge. Cancelling it ends only the wait.
        """
        if self.is_settled or not self.key.is_limited:
            return None
        self.is_settled = True
        tokens = min(tokens, _MAX_TOKENS_USED) if self.key.limits.tokens_per_minute and tokens > 0 else 0
        cost = min(cost, _MAX_COST) if self.key.budget and cost > 0 else 0.0
        return self._store.settle(self, tokens, cost)
