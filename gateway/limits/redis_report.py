"""The messages that a process and `sync.lua` exchange about one key. `redis_store.py` has the protocol."""

from __future__ import annotations

import secrets

import msgspec
from msgspec import Struct

from gateway.auth.keys import Key
from gateway.limits.estimate import ReserveRequest
from gateway.limits.key_usage import ROUNDING, Amount, KeyUsage, periods
from gateway.limits.window import WINDOW, Bucket

FORMAT = "gateway:v1"
"""Starts every Redis key. Change it with the stored format, so that old and new gateways can run together."""

RESERVATION_TTL = 15
"""Seconds without a report, after which a process's reservations expire."""

DAY = 86400


class Report(Struct):
    process: str
    number: int
    day: int
    reserved: Amount
    used: Amount
    """All that the process has settled since it started."""
    charged: Amount
    """The part of `used` that the store has confirmed."""
    requests: list[tuple[ReserveRequest, dict[str, float | str]]]
    """Each comes with its key's limits, since a reload can change them between two requests."""
    window: int = WINDOW
    ttl: int = RESERVATION_TTL


class ReportReply(Struct):
    """The key's usage over all processes: after the report, and before its requests."""

    now: float
    applied: bool
    unreadable: str | None = None
    """The Redis key that holds no number, if that is why the report was not applied."""
    requests: list[Bucket] = []
    tokens: list[Bucket] = []
    reserved: Amount = msgspec.field(default_factory=Amount)
    spent: dict[str, float] = {}

    def key_usage(self) -> KeyUsage:
        usage = KeyUsage(self.requests, self.tokens)
        usage.reserved = self.reserved
        usage.spent = {name: self.spent[per] for per, name in periods(self.now).items()}
        return usage


class ProcessTotals:
    """What this process has reserved and used of one key."""

    def __init__(self, key: Key) -> None:
        self.key_name = key.name
        self.reserved = Amount()
        self._used = self._charged = Amount()
        self._uncharged_since = 0.0
        self._process = secrets.token_hex(8)
        self._reports = 0
        self._prefix = f"{FORMAT}:{key.usage_id}"

    def use(self, tokens: int, usd: float, now: float) -> None:
        self._drop_old_tokens(now)
        self._used = Amount(0, self._used.tokens + tokens, self._used.usd + usd)

    def report(self, requests: list[tuple[ReserveRequest, Key]], day: int, now: float) -> Report:
        self._drop_old_tokens(now)
        self._reports += 1
        with_limits = [(request, _limits(key)) for request, key in requests]
        return Report(
            self._process, self._reports, day, self.reserved, self._used, self._charged, with_limits
        )

    def confirm(self, report: Report, now: float) -> None:
        self._charged = Amount(0, max(self._charged.tokens, report.used.tokens), report.used.usd)
        self._uncharged_since = now

    def redis_keys(self, day: int) -> list[str]:
        spent = [f"spent:{period}" for period in periods(day * DAY).values()]
        names = ["requests", "tokens", "held", f"receipt:{self._process}", *spent]
        return [f"{self._prefix}:{name}" for name in names]

    def _drop_old_tokens(self, now: float) -> None:
        """After an outage all money is charged. Old tokens are not, or an hour's would land in one minute."""
        if self._used.tokens == self._charged.tokens or now - self._uncharged_since > WINDOW:
            self._charged = Amount(0, self._used.tokens, self._charged.usd)
            self._uncharged_since = now


def _limits(key: Key) -> dict[str, float | str]:
    # As floats, because MessagePack has no integers beyond 64 bits and a setting may.
    rates = {name: float(limit) for name, limit in msgspec.structs.asdict(key.limits).items() if limit}
    budget: dict[str, float | str] = (
        {"usd": key.budget.usd + ROUNDING, "per": key.budget.per} if key.budget else {}
    )
    return {**rates, **budget}
