"""Usage in Redis or Valkey, shared by all workers and machines.

One task talks to the store, over one connection. A round trip is one call of `sync.lua`, and carries
all that has happened since the last one. A burst makes calls larger, and needs no pool.

A call has a report for each quota that is involved. A report states this process's totals, not changes, and
has a sequence number. That makes it safe to repeat, and the next report makes up for one that was lost. A
process that stops reporting loses its reservations after `RESERVATION_TTL`.

A call also lists the requests that wait to reserve. The script decides each atomically over all its quotas,
and returns the usage that it decided on. This process applies the same rules to that usage, and so arrives at
the same decisions, together with their messages and headers.

While the store is down, requests follow `on_failure` at once, and reports keep probing for its return.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Sequence
from contextvars import Context
from dataclasses import dataclass, field
from itertools import islice

import msgspec

from gateway.auth.quota import Quota
from gateway.config.schema import StoreSettings
from gateway.core.errors import GatewayError
from gateway.core.periods import DAY
from gateway.limits.quota_usage import Amount, QuotaUsage, reserve_together
from gateway.limits.redis_connection import RedisConnection, StoreError
from gateway.limits.redis_report import MARKER, Call, Part, ProcessTotals, Reply, limits_of
from gateway.limits.redis_restore import Restorer
from gateway.limits.reservation import Charge, Requests, needs_spending
from gateway.limits.spending import SpendingSource, spending_unknown

RENEW_SECONDS = 3.0
"""How often reservations are reported again. It is well under their TTL, so that a few may be missed."""
PROBE_SECONDS = 0.25
FORGET_SECONDS = 3600.0
MAX_OVERDUE = 1000
"""How many reports that no request waits for are added to one call."""
_MAX_TRIES = 5

_OUTCOMES = {"allow": "served without limits", "deny": "refused"}

logger = logging.getLogger("gateway.limits")


@dataclass(slots=True)
class _PendingReserve:
    requests: Requests
    decided: asyncio.Future[None]

    def refuse(self, error: GatewayError) -> None:
        if not self.decided.done():
            self.decided.set_exception(error)


@dataclass(slots=True)
class _Batch:
    """What waits for the next call."""

    usage_ids: set[str] = field(default_factory=set)
    reserves: list[_PendingReserve] = field(default_factory=list)
    settlements: list[asyncio.Future[None]] = field(default_factory=list)


class RedisStore:
    def __init__(self, settings: StoreSettings, ledger: SpendingSource | None = None) -> None:
        self._connection = RedisConnection(settings.url.get_secret_value())
        self._on_failure = settings.on_failure
        self._ledger = ledger
        self._restorer = Restorer(self._connection, ledger) if ledger else None
        self._marker = ""
        """The id of the last marker that was seen. `redis_restore.py` explains markers."""
        self._totals: dict[str, ProcessTotals] = {}
        self._batch = _Batch()
        self._overdue: set[str] = set()
        """Quotas to report on, for which no request waits."""
        self._day = int(time.time() // DAY)
        """By the store's clock, once it has answered."""
        self._is_down = self._is_closed = False
        self._unreadable: set[str] = set()
        """Quotas whose spending cannot be read, which is an outage for them alone."""
        self._has_work = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    async def start(self) -> None:
        if self._ledger is not None:
            self._wake()  # Write the marker before an operator can change a sum.

    def reserve(self, requests: Requests) -> asyncio.Future[None]:
        pending = _PendingReserve(requests, asyncio.get_running_loop().create_future())
        for share, _ in requests:
            self._schedule_report(share.quota)
        if self._is_down or self._is_closed:
            self._decide_without_store(pending)
        else:
            self._batch.reserves.append(pending)
        return pending.decided

    def settle(self, charges: Sequence[Charge]) -> asyncio.Future[None] | None:
        for share, tokens, usd in charges:
            totals = self._schedule_report(share.quota)
            totals.reserved.subtract(share.amount)
            totals.use(tokens, usd, time.monotonic(), self._ledger)
        if self._is_down or self._is_closed:
            return None
        self._batch.settlements.append(asyncio.get_running_loop().create_future())
        return self._batch.settlements[-1]

    def record_spending(self, quota: Quota, usd: float) -> None:
        self._totals_of(quota).use(0, usd, time.monotonic(), self._ledger)
        self._overdue.add(quota.usage_id)

    async def close(self) -> None:
        """Sends the last charges first."""
        self._is_closed = True
        self._has_work.set()
        if self._task is not None:
            await self._task
        if self._restorer is not None:
            self._restorer.reset()
        await self._connection.close()

    def _totals_of(self, quota: Quota) -> ProcessTotals:
        if (totals := self._totals.get(quota.usage_id)) is None:
            totals = self._totals[quota.usage_id] = ProcessTotals(quota)
        totals.active_at = time.monotonic()
        return totals

    def _schedule_report(self, quota: Quota) -> ProcessTotals:
        (self._overdue if self._is_down else self._batch.usage_ids).add(quota.usage_id)
        self._wake()
        return self._totals_of(quota)

    def _wake(self) -> None:
        if self._task is None and not self._is_closed:
            self._task = asyncio.create_task(self._run(), context=Context())
        self._has_work.set()

    async def _run(self) -> None:
        renewals = asyncio.create_task(self._renew())
        try:
            while not self._is_closed:
                await self._has_work.wait()
                self._has_work.clear()
                await self._flush()
                if self._is_down and not self._is_closed:
                    await asyncio.sleep(PROBE_SECONDS)
            await self._flush()
            while self._overdue and not self._is_down:
                await self._flush()
        finally:
            renewals.cancel()

    async def _renew(self) -> None:
        """With a ledger it calls even when idle, to notice that the store has lost its data."""
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            forget_before = time.monotonic() - FORGET_SECONDS
            for usage_id, totals in list(self._totals.items()):
                if totals.reserved.requests or totals.owes_money or usage_id in self._unreadable:
                    self._overdue.add(usage_id)
                elif totals.active_at < forget_before and usage_id not in self._overdue:
                    del self._totals[usage_id]
            if self._overdue or self._ledger is not None:
                self._wake()

    async def _flush(self) -> None:
        batch, self._batch = self._batch, _Batch()
        batch.usage_ids.update(islice(self._overdue, MAX_OVERDUE))
        self._overdue -= batch.usage_ids
        if not batch.usage_ids and self._ledger is None:
            return
        try:
            await self._send(batch)
        except Exception as error:  # Whatever went wrong, requests are waiting for a decision.
            self._begin_outage(batch, error)
            return
        if len(batch.usage_ids) >= MAX_OVERDUE or self._is_down:
            self._wake()
        if self._is_down:
            self._is_down = False
            logger.warning("The store at %s is back.", self._connection.address)

    async def _send(self, batch: _Batch) -> None:
        """A call is repeated on a new connection, under the store's own day, or after a restoration."""
        with_money = True
        for tries in range(_MAX_TRIES):
            try:
                reply = await self._call(batch, with_money)
            except ConnectionError:
                if tries:
                    raise
                continue
            if reply.usages is not None:
                return
            if self._restorer and reply.marker is not None:
                self._restorer.reset()
                self._adopt(reply.marker, reply.written)
            elif self._restorer and reply.has_lost_data and not await self._restorer.restore():
                with_money = False  # Rate limits need no ledger, so they still hold.
                _refuse_budgets(batch)
        raise StoreError("it rejects reports")

    def _adopt(self, marker: str, written: int) -> None:
        """The store was restored, so report again the money that the ledger did not yet have."""
        self._marker = marker
        for usage_id, totals in self._totals.items():
            totals.rewind(written)
            if totals.owes_money:
                self._overdue.add(usage_id)
                self._wake()

    async def _call(self, batch: _Batch, with_money: bool) -> Reply:
        """One round trip. If the store applies it, the batch is completed."""
        now = time.monotonic()
        indexes = {usage_id: index for index, usage_id in enumerate(batch.usage_ids, 1)}
        totals = [self._totals[usage_id] for usage_id in indexes]
        requests = [_parts(pending, indexes) for pending in batch.reserves]
        reports = [each.report(now) for each in totals]
        marker = self._marker if self._ledger and with_money else None
        writer = self._ledger.writer if self._ledger else ""
        call = Call(self._day, reports, requests, marker, writer, with_money)
        keys = [MARKER, *(key for each in totals for key in each.redis_keys(self._day))]
        packed = await self._connection.sync(keys, msgspec.msgpack.encode(call))
        reply = msgspec.msgpack.decode(packed, type=Reply)
        self._day = int(reply.now // DAY)
        if reply.usages is None:
            return reply

        usages = {}
        for usage_id, own, report, shared in zip(indexes, totals, reports, reply.usages, strict=True):
            if shared.unreadable is None:
                own.confirm(report, now, with_money)
                usages[usage_id] = shared.to_usage(reply.now)
                self._unreadable.discard(usage_id)
            elif usage_id not in self._unreadable:
                self._unreadable.add(usage_id)
                message = "The store's %s is not a number. %s is %s until it is set or deleted."
                logger.error(message, shared.unreadable, own.owner, _OUTCOMES[self._on_failure])
        for pending in batch.reserves:
            self._decide(pending, usages, reply.now)
        _complete(batch.settlements)
        return reply

    def _decide(self, pending: _PendingReserve, usages: dict[str, QuotaUsage], now: float) -> None:
        if any(share.quota.usage_id not in usages for share, _ in pending.requests):
            self._decide_without_store(pending)
            return
        parts = [(usages[share.quota.usage_id], share.quota, request) for share, request in pending.requests]
        try:
            granted = reserve_together(parts, now)
        except GatewayError as refusal:
            pending.refuse(refusal)
            return
        for share, _ in pending.requests:
            share.record(usages[share.quota.usage_id].status(share.quota, now))
        self._grant(pending, granted)

    def _grant(self, pending: _PendingReserve, granted: list[Amount]) -> None:
        for (share, _), amount in zip(pending.requests, granted, strict=True):
            if pending.decided.cancelled() or share.is_settled:
                self._schedule_report(share.quota)  # The next report leaves it out, which frees it.
            else:
                share.amount.add(amount)
                self._totals[share.quota.usage_id].reserved.add(amount)
        _complete([pending.decided])

    def _begin_outage(self, failed: _Batch, error: Exception) -> None:
        if not self._is_down:
            self._is_down = True
            message = "The store at %s is unavailable (%s). Limited keys are %s until it is back."
            is_bug = not isinstance(error, StoreError | ConnectionError)
            outcome = _OUTCOMES[self._on_failure]
            logger.error(message, self._connection.address, error, outcome, exc_info=is_bug)
        queued, self._batch = self._batch, _Batch()
        for batch in failed, queued:
            self._overdue |= batch.usage_ids  # The reports are still due, and serve as the probe.
            for pending in batch.reserves:
                self._decide_without_store(pending)
            _complete(batch.settlements)
        self._wake()

    def _decide_without_store(self, pending: _PendingReserve) -> None:
        granted, needs_store = [], False
        for share, request in pending.requests:
            limits, budget = share.quota.limits, share.quota.budget
            counts_requests = request.requests and (limits.requests_per_minute or limits.concurrent)
            needs_store |= bool(counts_requests or request.min_tokens or request.min_usd)
            # It is reserved all the same, so that it counts as soon as the store is back.
            tokens = min(request.max_tokens, limits.tokens_per_minute or 0)
            usd = min(request.max_usd, budget.usd) if budget else 0.0
            granted.append(Amount(request.requests, tokens, usd))
        if self._on_failure == "deny" and needs_store:
            message = "The gateway cannot read this key's limits from its store."
            pending.refuse(GatewayError(503, message, code="store_unavailable", retry_after=1))
        else:
            self._grant(pending, granted)


def _parts(pending: _PendingReserve, indexes: dict[str, int]) -> list[Part]:
    return [(indexes[share.quota.usage_id], each, limits_of(share.quota)) for share, each in pending.requests]


def _refuse_budgets(batch: _Batch) -> None:
    for pending in list(batch.reserves):
        if needs_spending(pending.requests):
            batch.reserves.remove(pending)
            pending.refuse(spending_unknown())


def _complete(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
