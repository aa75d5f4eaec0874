"""One process's share of one key in Redis: what it tells `sync.lua`, and what it makes of the reply."""

from __future__ import annotations

import secrets
from urllib.parse import quote

import msgspec
from msgspec import Struct

from gateway.auth.keys import WINDOW, Key
from gateway.limits.claim import Claim
from gateway.limits.ledger import ROUNDING, Bucket, Held, Ledger, periods

FORMAT = "gateway:v1"
"""Starts every Redis key. Change it with the stored format, so that old and new gateways can run together."""

LEASE = 15
"""Seconds without a report, after which a process's reservations are void."""

DAY = 86400


class Used(Struct, frozen=True):
    """All that a process has settled since it started."""

    tokens: int = 0
    usd: float = 0.0


class Ask(Struct, omit_defaults=True):
    """A claim with the limits to hold it to, which a reload can change between two requests."""

    claim: Claim
    requests_per_minute: float | None = None
    tokens_per_minute: float | None = None
    concurrent: float | None = None
    budget: float | None = None
    per: str | None = None

    @classmethod
    def of(cls, key: Key, claim: Claim) -> Ask:
        limits = key.limits
        ask = cls(
            claim,
            _double(limits.requests_per_minute),
            _double(limits.tokens_per_minute),
            _double(limits.concurrent),
        )
        if key.budget is not None:
            ask.budget, ask.per = key.budget.usd + ROUNDING, key.budget.per
        return ask


class Report(Struct):
    process: str
    number: int
    day: int
    held: Held
    used: Used
    charged: Used
    """The part of `used` that the store has confirmed."""
    asks: list[Ask]
    window: int = WINDOW
    lease: int = LEASE


class State(Struct):
    """The whole key, after the report and before its asks."""

    now: float
    applied: bool
    unreadable: str | None = None
    """The Redis key that holds no number, if that is why the report was not applied."""
    requests: list[Bucket] = []
    tokens: list[Bucket] = []
    held: Held = msgspec.field(default_factory=Held)
    spent: dict[str, float] = {}

    def ledger(self) -> Ledger:
        ledger = Ledger(self.requests, self.tokens)
        ledger.held = self.held
        ledger.spent = {name: self.spent[per] for per, name in periods(self.now).items()}
        return ledger


class Account:
    def __init__(self, key_name: str) -> None:
        self.held = Held()
        self._used = self._charged = Used()
        self._uncharged_since = 0.0
        self._process = secrets.token_hex(8)
        self._reports = 0
        # The braces are a hash tag: all of a key's state is in one slot.
        self._prefix = f"{FORMAT}:{{{quote(key_name, safe='')}}}"

    def use(self, tokens: int, usd: float, now: float) -> None:
        self._forgive_old_tokens(now)
        self._used = Used(self._used.tokens + tokens, self._used.usd + usd)

    def report(self, asks: list[Ask], day: int, now: float) -> Report:
        self._forgive_old_tokens(now)
        self._reports += 1
        return Report(self._process, self._reports, day, self.held, self._used, self._charged, asks)

    def confirm(self, report: Report, now: float) -> None:
        self._charged = Used(max(self._charged.tokens, report.used.tokens), report.used.usd)
        self._uncharged_since = now

    def redis_keys(self, day: int) -> list[str]:
        spent = [f"spent:{period}" for period in periods(day * DAY).values()]
        names = ["requests", "tokens", "held", f"receipt:{self._process}", *spent]
        return [f"{self._prefix}:{name}" for name in names]

    def _forgive_old_tokens(self, now: float) -> None:
        """Money waits out any outage. Tokens do not, or an hour's use would land in one minute."""
        if self._used.tokens == self._charged.tokens or now - self._uncharged_since > WINDOW:
            self._charged = Used(self._used.tokens, self._charged.usd)
            self._uncharged_since = now


def _double(limit: int | None) -> float | None:
    """MessagePack has no integers beyond 64 bits, and a setting may."""
    return None if limit is None else float(limit)
