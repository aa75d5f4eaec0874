"""One request's share of each quota that applies to it, and the interface of the store that counts them."""

from __future__ import annotations

from collections.abc import Awaitable, Sequence
from typing import Protocol, TypeAlias

from gateway.auth.quota import Quota
from gateway.core.errors import GatewayError
from gateway.core.usage import MAX_COST, MAX_TOKENS_USED
from gateway.limits.estimate import ReserveRequest, UsageEstimate, to_reserve
from gateway.limits.quota_usage import Amount, QuotaStatus, exceeds_token_limit, rate_limit_headers


class Share:
    """What one request has reserved of one quota."""

    __slots__ = ("admitted_at", "amount", "is_settled", "quota", "status", "used_tokens")

    def __init__(self, quota: Quota) -> None:
        self.quota = quota
        self.amount = Amount()
        self.status: QuotaStatus | None = None
        """The quota's usage just after this share last grew. None while the store is down."""
        self.admitted_at = 0.0
        self.is_settled = False
        self.used_tokens = 0
        """For the limits on a fallback model: what that model's calls have used."""

    def record(self, status: QuotaStatus) -> None:
        self.status, self.admitted_at = status, self.admitted_at or status.now


Requests: TypeAlias = Sequence[tuple[Share, ReserveRequest]]
Charge: TypeAlias = tuple[Share, int, float]
"""With the tokens and the USD that were used."""


def needs_spending(requests: Requests) -> bool:
    """Every step but admission depends on what a budget has spent."""
    return any(share.quota.budget and not request.requests for share, request in requests)


class Store(Protocol):
    """A cancellation cannot split a call: it takes effect in full, or not at all."""

    def reserve(self, requests: Requests) -> Awaitable[None] | None:
        """Add to all of these shares, or to none. A refusal is raised at once, or by the result."""

    def settle(self, charges: Sequence[Charge]) -> Awaitable[None] | None:
        """Replace each share by what was used. The result ends when other gateways can see that."""

    def record_spending(self, quota: Quota, usd: float) -> None:
        """For a quota without a budget. Nothing waits for it."""

    async def start(self) -> None: ...

    async def close(self) -> None: ...


class Reservation:
    def __init__(self, store: Store, is_free: bool = False) -> None:
        """One that `is_free` takes nothing, and only reads each quota's usage for the headers."""
        self.shares: list[Share] = []
        """Those that apply to the target whose turn it is."""
        self.fallback_shares: tuple[Share, ...] = ()
        """Of the limits on each fallback model that has had a turn. All are held until the request ends."""
        self.meters_tokens = False
        self._is_settled = False
        self._is_free = is_free
        self._store = store

    @property
    def headers(self) -> dict[str, str]:
        return rate_limit_headers([share.status for share in self.shares if share.status])

    async def admit(
        self, quotas: Sequence[Quota], needs_tokens: bool = False, refund_request: bool = False
    ) -> None:
        """Add these quotas, and take one request and one concurrent slot of each.

        With `needs_tokens`, a quota that has no tokens left refuses now rather than after counting.
        With `refund_request`, a refused request no longer counts against the earlier `requests_per_minute`.
        """
        requests = []
        if refund_request:
            requests = [(share, ReserveRequest(0, admitted_at=share.admitted_at)) for share in self.shares]
        for quota in quotas:
            self.shares.append(share := Share(quota))
            self.meters_tokens |= quota.meters_tokens
            min_tokens = 1 if needs_tokens and quota.limits.tokens_per_minute else 0
            requests.append((share, ReserveRequest(0 if self._is_free else 1, min_tokens)))
        if quotas and (decision := self._store.reserve(requests)):
            await decision

    async def admit_to_fallback(self, quotas: Sequence[Quota]) -> None:
        """Give a fallback model its turn. After a refusal the request can go on without these quotas."""
        self.turn_to(quotas)
        admitted = {share.quota.usage_id for share in self.shares}
        earlier = len(self.shares)
        try:
            await self.admit([quota for quota in quotas if quota.usage_id not in admitted], needs_tokens=True)
        except GatewayError:
            del self.shares[earlier:]
            self.turn_to(())
            raise
        self.fallback_shares += tuple(self.shares[earlier:])

    def turn_to(self, quotas: Sequence[Quota]) -> None:
        """Of the limits on fallback models, only these apply from now on."""
        wanted = {quota.usage_id for quota in quotas}
        self.shares = [share for share in self.shares if share not in self.fallback_shares]
        self.shares += [share for share in self.fallback_shares if share.quota.usage_id in wanted]
        self.meters_tokens = any(share.quota.meters_tokens for share in self.shares)

    def record_fallback_usage(self, tokens: int) -> None:
        """The model whose turn it is pays for these, even if another one answers in the end."""
        for share in self.fallback_shares:
            if share in self.shares:
                share.used_tokens += tokens

    async def reserve(self, estimate: UsageEstimate, refund_request: bool = False) -> None:
        """Reserve what `estimate` needs beyond the present amounts. A refusal leaves those as they are."""
        if self._is_settled or not self.meters_tokens:
            return
        requests, needs_more = [], False
        for share in self.shares:
            whole, amount, more = to_reserve(share.quota, estimate), share.amount, ReserveRequest(0)
            if refund_request and share.status is not None:
                more.admitted_at = share.admitted_at
            elif error := exceeds_token_limit(share.quota, whole.min_tokens):
                raise error
            if whole.min_tokens > amount.tokens:
                more.min_tokens = whole.min_tokens - amount.tokens
                more.max_tokens = whole.max_tokens - amount.tokens
            if whole.min_usd > amount.usd:
                more.min_usd, more.max_usd = whole.min_usd - amount.usd, whole.max_usd - amount.usd
            needs_more |= bool(more.min_tokens or more.min_usd)
            requests.append((share, more))
        if needs_more and (decision := self._store.reserve(requests)):
            await decision

    def settle(self, tokens: int, cost: float) -> Awaitable[None] | None:
        """Charge what was used in place of the reservation. Only the first call counts.

        The result ends when other gateways can see the charge. Cancelling it ends only the wait.
        """
        if self._is_settled:
            return None
        self._is_settled = True
        cost = min(cost, MAX_COST) if cost > 0 else 0.0
        charges, shares = [], self.shares
        if self.fallback_shares:
            shares = [*shares, *(share for share in self.fallback_shares if share not in shares)]
        for share in shares:
            share.is_settled, quota = True, share.quota
            if share.amount.requests:
                used = share.used_tokens if share in self.fallback_shares else tokens
                limited_tokens = min(max(used, 0), MAX_TOKENS_USED) if quota.limits.tokens_per_minute else 0
                charges.append((share, limited_tokens, cost if quota.budget else 0.0))
        return self._store.settle(charges) if charges else None
