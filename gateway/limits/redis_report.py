"""The messages that a process and `sync.lua` exchange. `redis_store.py` has the protocol."""

from __future__ import annotations

import secrets
from collections import deque
from typing import TypeAlias

import msgspec
from msgspec import Struct

from gateway.auth.quota import Quota
from gateway.core.periods import DAY, periods
from gateway.limits.estimate import ReserveRequest
from gateway.limits.quota_usage import ROUNDING, Amount, QuotaUsage
from gateway.limits.spending import SpendingSource
from gateway.limits.window import WINDOW, Bucket

FORMAT = "gateway:v1"
"""Starts every Redis key. Change it with the stored format, so that old and new gateways can run together."""
MARKER = f"{FORMAT}:restored"
"""It never expires, so its absence shows that the store has lost its data."""

RESERVATION_TTL = 15
"""Seconds without a report, after which a process's reservations expire."""
WRITTEN_CHECKPOINTS = 32
"""Kept beyond the unwritten ones, since another process may restore from a view that is some seconds old."""

Part: TypeAlias = tuple[int, ReserveRequest, dict[str, float | str]]
"""What a request asks of the quota of the report at this index. The limits come too, as they can change."""


class Report(Struct):
    """One process's totals for one quota."""

    process: str
    number: int
    reserved: Amount
    used: Amount
    """All that the process has settled since it started."""
    charged: Amount
    """The part of `used` that the store has confirmed."""


class Call(Struct):
    day: int
    reports: list[Report]
    requests: list[list[Part]]
    expected_marker: str | None
    """The id that the marker must have, or None to skip that check."""
    writer: str
    with_money: bool
    window: int = WINDOW
    ttl: int = RESERVATION_TTL


class SharedUsage(Struct):
    """A quota's usage over all processes: after the call's reports, and before its requests."""

    unreadable: str | None = None
    """The Redis key that holds no number, if the report was not applied for that reason."""
    requests: list[Bucket] = []
    tokens: list[Bucket] = []
    reserved: Amount = msgspec.field(default_factory=Amount)
    spent: dict[str, float] = {}

    def to_usage(self, now: float) -> QuotaUsage:
        usage = QuotaUsage(self.requests, self.tokens)
        usage.reserved = self.reserved
        usage.spent = {name: self.spent[per] for per, name in periods(now).items()}
        return usage


class Reply(Struct):
    now: float
    usages: list[SharedUsage] | None = None
    """None if nothing was applied."""
    has_lost_data: bool = False
    marker: str | None = None
    """Its id, if that is not the expected one."""
    written: int = 0
    """With `marker`: the last of this process's batches that the restored sums include."""


class ProcessTotals:
    """What this process has reserved and used of one quota."""

    def __init__(self, quota: Quota) -> None:
        self.owner = quota.owner
        self.reserved = Amount()
        self.active_at = 0.0
        """When it was last used or reported. Totals that have long been idle are dropped."""
        self._used = self._charged = Amount()
        self._uncharged_since = 0.0
        self._checkpoints: deque[tuple[int, float]] = deque()
        """The ledger's recent batches, each with the USD that had been used before it."""
        self._forgotten_batch = 0
        self._process = secrets.token_hex(8)
        self._reports = 0
        self._usage_id = quota.usage_id

    @property
    def owes_money(self) -> bool:
        return self._used.usd != self._charged.usd

    def use(self, tokens: int, usd: float, now: float, ledger: SpendingSource | None = None) -> None:
        self._drop_old_tokens(now)
        checkpoints = self._checkpoints
        if usd and ledger and not (checkpoints and checkpoints[-1][0] == ledger.batch_number):
            checkpoints.append((ledger.batch_number, self._used.usd))
            while (
                len(checkpoints) > WRITTEN_CHECKPOINTS
                and checkpoints[WRITTEN_CHECKPOINTS][0] <= ledger.last_written
            ):
                self._forgotten_batch = checkpoints.popleft()[0]
        self._used = Amount(0, self._used.tokens + tokens, self._used.usd + usd)

    def report(self, now: float) -> Report:
        self._drop_old_tokens(now)
        self._reports += 1
        self.active_at = now
        return Report(self._process, self._reports, self.reserved, self._used, self._charged)

    def confirm(self, report: Report, now: float, with_money: bool) -> None:
        usd = report.used.usd if with_money else self._charged.usd
        self._charged = Amount(0, max(self._charged.tokens, report.used.tokens), usd)
        self._uncharged_since = now

    def rewind(self, written: int) -> None:
        """The store was restored from the ledger up to this batch, so it lacks the money of later ones."""
        later = [usd for batch, usd in self._checkpoints if batch > written]
        usd = later[0] if later else self._used.usd
        if self._forgotten_batch > written:  # At least charge what the store never had.
            usd = min(usd, self._charged.usd)
        self._charged = Amount(0, self._charged.tokens, usd)

    def redis_keys(self, day: int) -> list[str]:
        names = ["requests", "tokens", "held", f"receipt:{self._process}"]
        spent = [spent_key(self._usage_id, period) for period in periods(day * DAY).values()]
        return [f"{FORMAT}:{self._usage_id}:{name}" for name in names] + spent

    def _drop_old_tokens(self, now: float) -> None:
        """After an outage all money is charged. Old tokens are not, or an hour's would land in one minute."""
        if self._used.tokens == self._charged.tokens or now - self._uncharged_since > WINDOW:
            self._charged = Amount(0, self._used.tokens, self._charged.usd)
            self._uncharged_since = now


def spent_key(usage_id: str, period: str) -> str:
    return f"{FORMAT}:{usage_id}:spent:{period}"


def limits_of(quota: Quota) -> dict[str, float | str]:
    # As floats, because MessagePack has no integers beyond 64 bits and a setting may.
    rates = msgspec.structs.asdict(quota.limits)
    limits: dict[str, float | str] = {name: float(limit) for name, limit in rates.items() if limit}
    if quota.budget:
        limits.update(usd=quota.budget.usd + ROUNDING, per=quota.budget.per)
    return limits
