"""Keys' usage in Redis or Valkey, shared by all workers and machines.

One task talks to the store, over one connection. A round trip carries everything that has happened
since the last one, as one call of `sync.lua` for each key. A burst makes batches larger, and needs no pool.

Each call is a report. It states this process's totals for the key, not changes, and has a sequence number.
That makes it safe to repeat, and the next report makes up for one that was lost. A process that stops
reporting loses its reservations after `RESERVATION_TTL`.

A report also lists the requests that wait to reserve. The script decides them atomically, and returns the
usage that it decided on. This process applies the same rules to that usage, and so arrives at the same
decisions, together with their messages and headers.

While the store is down, requests follow `on_failure` at once, and reports keep probing for its return.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections import defaultdict
from contextvars import Context
from dataclasses import dataclass, field

import msgspec

from gateway.config.schema import StoreSettings
from gateway.core.errors import GatewayError
from gateway.limits.estimate import ReserveRequest
from gateway.limits.key_usage import Amount, KeyUsage
from gateway.limits.redis_connection import RedisConnection, StoreError
from gateway.limits.redis_report import DAY, ProcessTotals, ReportReply
from gateway.limits.reservation import Reservation

RENEW_SECONDS = 3.0
"""How often reservations are reported again. It is well under their TTL, so that a few may be missed."""
PROBE_SECONDS = 0.25

_OUTCOMES = {"allow": "served without limits", "deny": "refused"}

logger = logging.getLogger("gateway.limits")


@dataclass(slots=True)
class _PendingReserve:
    reservation: Reservation
    request: ReserveRequest
    decided: asyncio.Future[None]

    def refuse(self, error: GatewayError) -> None:
        if not self.decided.done():
            self.decided.set_exception(error)


@dataclass(slots=True)
class _Batch:
    """The calls that wait for one key's next report."""

    reserves: list[_PendingReserve] = field(default_factory=list)
    settlements: list[asyncio.Future[None]] = field(default_factory=list)


class RedisStore:
    def __init__(self, settings: StoreSettings) -> None:
        self._connection = RedisConnection(settings.url.get_secret_value())
        self._on_failure = settings.on_failure
        self._totals: dict[str, ProcessTotals] = {}
        self._batches: defaultdict[str, _Batch] = defaultdict(_Batch)
        self._day = int(time.time() // DAY)
        """By the store's clock, once it has answered."""
        self._is_down = self._is_closed = False
        self._unreadable: set[str] = set()
        """Keys whose spending cannot be read, which is an outage for them alone."""
        self._has_work = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def reserve(self, reservation: Reservation, request: ReserveRequest) -> asyncio.Future[None]:
        pending = _PendingReserve(reservation, request, asyncio.get_running_loop().create_future())
        if (usage_id := reservation.key.usage_id) not in self._totals:
            self._totals[usage_id] = ProcessTotals(reservation.key)
        batch = self._schedule_report(usage_id)
        if self._is_down or self._is_closed:
            self._decide_without_store(pending)
        else:
            batch.reserves.append(pending)
        return pending.decided

    def settle(self, reservation: Reservation, tokens: int, usd: float) -> asyncio.Future[None] | None:
        usage_id = reservation.key.usage_id
        if not reservation.amount.requests:
            return None
        self._totals[usage_id].reserved.subtract(reservation.amount)
        self._totals[usage_id].use(tokens, usd, time.monotonic())
        batch = self._schedule_report(usage_id)
        if self._is_down or self._is_closed:
            return None
        batch.settlements.append(asyncio.get_running_loop().create_future())
        return batch.settlements[-1]

    async def close(self) -> None:
        """Sends the last charges first."""
        self._is_closed = True
        self._has_work.set()
        if self._task is not None:
            await self._task
        await self._connection.close()

    def _schedule_report(self, usage_id: str) -> _Batch:
        if self._task is None and not self._is_closed:
            self._task = asyncio.create_task(self._run(), context=Context())
        self._has_work.set()
        return self._batches[usage_id]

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
        finally:
            renewals.cancel()

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            for usage_id, totals in self._totals.items():
                if totals.reserved.requests or usage_id in self._unreadable:
                    self._schedule_report(usage_id)

    async def _flush(self) -> None:
        batches, self._batches = self._batches, defaultdict(_Batch)
        if not batches:
            return
        try:
            # A report is repeated on a new connection, or under the day that the store has named.
            with contextlib.suppress(ConnectionError):
                await self._report(batches)
            for _ in range(2):
                if batches:
                    await self._report(batches)
            if batches:
                raise StoreError("it rejects reports")
        except Exception as error:  # Whatever went wrong, requests are waiting for a decision.
            self._begin_outage(batches, error)
            return
        if self._is_down:
            self._is_down = False
            logger.warning("The store at %s is back.", self._connection.address)

    async def _report(self, batches: dict[str, _Batch]) -> None:
        """One round trip. The batches that it completes are removed."""
        reports, calls, now = {}, [], time.monotonic()
        for usage_id, batch in batches.items():
            requests = [(pending.request, pending.reservation.key) for pending in batch.reserves]
            reports[usage_id] = self._totals[usage_id].report(requests, self._day, now)
            calls.append(
                (self._totals[usage_id].redis_keys(self._day), msgspec.msgpack.encode(reports[usage_id]))
            )
        for usage_id, packed in zip(reports, await self._connection.run(calls), strict=True):
            reply = msgspec.msgpack.decode(packed, type=ReportReply)
            self._day = int(reply.now // DAY)
            if reply.applied:
                self._totals[usage_id].confirm(reports[usage_id], now)
                usage = reply.key_usage()
                for pending in batches[usage_id].reserves:
                    self._decide(pending, usage, reply.now)
                _complete(batches.pop(usage_id).settlements)
                self._unreadable.discard(usage_id)
            elif reply.unreadable is not None:
                if usage_id not in self._unreadable:
                    self._unreadable.add(usage_id)
                    message = "The store's %s is not a number. The key %r is %s until it is set or deleted."
                    logger.error(
                        message,
                        reply.unreadable,
                        self._totals[usage_id].key_name,
                        _OUTCOMES[self._on_failure],
                    )
                self._complete_without_store(batches.pop(usage_id))

    def _decide(self, pending: _PendingReserve, usage: KeyUsage, now: float) -> None:
        try:
            granted = usage.reserve(pending.reservation.key, pending.request, now)
        except GatewayError as refusal:
            pending.refuse(refusal)
        else:
            pending.reservation.limit_status = usage.status(now)
            self._grant(pending, granted)

    def _grant(self, pending: _PendingReserve, granted: Amount) -> None:
        reservation = pending.reservation
        if pending.decided.cancelled() or reservation.is_settled:
            self._schedule_report(reservation.key.usage_id)  # The next report leaves it out, which frees it.
        else:
            reservation.amount.add(granted)
            self._totals[reservation.key.usage_id].reserved.add(granted)
        _complete([pending.decided])

    def _begin_outage(self, batches: dict[str, _Batch], error: Exception) -> None:
        if not self._is_down:
            self._is_down = True
            message = "The store at %s is unavailable (%s). Limited keys are %s until it is back."
            is_bug = not isinstance(error, StoreError | ConnectionError)
            logger.error(
                message, self._connection.address, error, _OUTCOMES[self._on_failure], exc_info=is_bug
            )
        queued, self._batches = self._batches, defaultdict(_Batch)
        for usage_id, batch in [*batches.items(), *queued.items()]:
            self._schedule_report(usage_id)  # The report is still due, and serves as the probe.
            self._complete_without_store(batch)

    def _complete_without_store(self, batch: _Batch) -> None:
        for pending in batch.reserves:
            self._decide_without_store(pending)
        _complete(batch.settlements)

    def _decide_without_store(self, pending: _PendingReserve) -> None:
        key, request = pending.reservation.key, pending.request
        counts_requests = key.limits.requests_per_minute is not None or key.limits.concurrent is not None
        if self._on_failure == "deny" and (counts_requests or request.min_tokens or request.min_usd):
            message = "The gateway cannot read this key's limits from its store."
            pending.refuse(GatewayError(503, message, code="store_unavailable", retry_after=1))
        else:
            # It is reserved all the same, so that it counts as soon as the store is back.
            tokens = min(request.max_tokens, key.limits.tokens_per_minute or 0)
            usd = min(request.max_usd, key.budget.usd) if key.budget else 0.0
            self._grant(pending, Amount(request.requests, tokens, usd))


def _complete(futures: list[asyncio.Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
