"""Ledgers in Redis or Valkey, shared by all workers and machines.

One task talks to the store over one connection. Each round trip carries everything that has happened
since the last, as one script call for each key, so a burst makes batches larger and needs no pool.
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
from gateway.limits.account import DAY, Account, Ask, State
from gateway.limits.claim import Claim
from gateway.limits.ledger import Held, Ledger
from gateway.limits.redis_link import RedisLink, StoreError
from gateway.limits.store import Reservation, Store

log = logging.getLogger("gateway.limits")

RENEW_SECONDS = 3.0
"""How often a process repeats what it holds. Well under `LEASE`, so that a few may be missed."""

PROBE_SECONDS = 0.25

_OUTCOMES = {"allow": "served without limits", "deny": "refused"}
_encode = msgspec.msgpack.Encoder().encode
_decode_state = msgspec.msgpack.Decoder(State).decode


@dataclass(slots=True)
class _Question:
    reservation: Reservation
    claim: Claim
    answer: asyncio.Future[None]


@dataclass(slots=True)
class _Errand:
    """Who waits for one key's next report."""

    questions: list[_Question] = field(default_factory=list)
    releases: list[asyncio.Future[None]] = field(default_factory=list)


class RedisStore(Store):
    def __init__(self, settings: StoreSettings) -> None:
        self._link = RedisLink(settings.url.get_secret_value())
        self._on_failure = settings.on_failure
        self._accounts: dict[str, Account] = {}
        self._errands: defaultdict[str, _Errand] = defaultdict(_Errand)
        self._day = int(time.time() // DAY)
        """By the store's clock, once it has spoken."""
        self._down = self._closed = False
        self._unreadable: set[str] = set()
        """Keys whose spending cannot be read: an outage for them alone."""
        self._wake = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    def reserve(self, reservation: Reservation, claim: Claim) -> asyncio.Future[None]:
        question = _Question(reservation, claim, asyncio.get_running_loop().create_future())
        errand = self._errand(reservation.key.name)
        if self._down or self._closed:
            self._answer_without_store(question)
        else:
            errand.questions.append(question)
        return question.answer

    def release(self, reservation: Reservation, tokens: int, usd: float) -> asyncio.Future[None] | None:
        name = reservation.key.name
        if not reservation.held.requests:
            return None
        self._accounts[name].held.remove(reservation.held)
        self._accounts[name].use(tokens, usd, time.monotonic())
        errand = self._errand(name)
        if self._down or self._closed:
            return None
        errand.releases.append(asyncio.get_running_loop().create_future())
        return errand.releases[-1]

    async def close(self) -> None:
        """Hand over the last charges."""
        self._closed = True
        self._wake.set()
        if self._task is not None:
            await self._task
        await self._link.close()

    def _errand(self, name: str) -> _Errand:
        if name not in self._accounts:
            self._accounts[name] = Account(name)
        if self._task is None and not self._closed:
            self._task = asyncio.create_task(self._run(), context=Context())
        self._wake.set()
        return self._errands[name]

    async def _run(self) -> None:
        renewals = asyncio.create_task(self._renew())
        try:
            while not self._closed:
                await self._wake.wait()
                self._wake.clear()
                await self._run_errands()
                if self._down and not self._closed:
                    await asyncio.sleep(PROBE_SECONDS)
            await self._run_errands()
        finally:
            renewals.cancel()

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(RENEW_SECONDS)
            for name, account in self._accounts.items():
                if account.held.requests or name in self._unreadable:
                    self._errand(name)

    async def _run_errands(self) -> None:
        errands, self._errands = self._errands, defaultdict(_Errand)
        if not errands:
            return
        try:
            await self._deliver(errands)
        except Exception as error:  # Whatever went wrong, requests are waiting for an answer.
            self._give_up(errands, error)
            return
        if self._down:
            self._down = False
            log.warning("The store at %s is back.", self._link.address)

    async def _deliver(self, errands: dict[str, _Errand]) -> None:
        """A report is safe to repeat: on a new connection, or under the day that the store has named."""
        with contextlib.suppress(ConnectionError):
            await self._report(errands)
        for _ in range(2):
            if errands:
                await self._report(errands)
        if errands:
            raise StoreError("it turns reports away")

    async def _report(self, errands: dict[str, _Errand]) -> None:
        """One round trip. The errands that it completes are removed."""
        reports, calls, now = {}, [], time.monotonic()
        for name, errand in errands.items():
            account = self._accounts[name]
            asks = [Ask.of(question.reservation.key, question.claim) for question in errand.questions]
            reports[name] = account.report(asks, self._day, now)
            calls.append((account.redis_keys(self._day), _encode(reports[name])))
        for name, reply in zip(reports, await self._link.run(calls), strict=True):
            state = _decode_state(reply)
            self._day = int(state.now // DAY)
            if state.applied:
                self._accounts[name].confirm(reports[name], now)
                ledger = state.ledger()
                for question in errands[name].questions:
                    self._answer(question, ledger, state.now)
                _finish(errands.pop(name).releases)
                self._unreadable.discard(name)
            elif state.unreadable is not None:
                if name not in self._unreadable:
                    self._unreadable.add(name)
                    message = "The store's %s is not a number. The key %r is %s until it is set or deleted."
                    log.error(message, state.unreadable, name, _OUTCOMES[self._on_failure])
                self._end_without_store(errands.pop(name))

    def _answer(self, question: _Question, ledger: Ledger, now: float) -> None:
        key = question.reservation.key
        try:
            grant = ledger.reserve(key, question.claim, now)
        except GatewayError as refusal:
            _refuse(question, refusal)
        else:
            ledger.write_headers(question.reservation.headers, key, now)
            self._grant(question, grant)

    def _grant(self, question: _Question, grant: Held) -> None:
        reservation = question.reservation
        if question.answer.cancelled() or reservation.released:
            self._errand(reservation.key.name)  # The next report leaves it out, which takes it back.
        else:
            reservation.add(grant)
            self._accounts[reservation.key.name].held.add(grant)
        _finish([question.answer])

    def _give_up(self, errands: dict[str, _Errand], error: Exception) -> None:
        if not self._down:
            self._down = True
            message = "The store at %s is unavailable (%s). Limited keys are %s until it is back."
            expected = isinstance(error, StoreError | ConnectionError)
            log.error(message, self._link.address, error, _OUTCOMES[self._on_failure], exc_info=not expected)
        queued, self._errands = self._errands, defaultdict(_Errand)
        for name, errand in [*errands.items(), *queued.items()]:
            self._errand(name)  # The report is still due, and it is the probe.
            self._end_without_store(errand)

    def _end_without_store(self, errand: _Errand) -> None:
        for question in errand.questions:
            self._answer_without_store(question)
        _finish(errand.releases)

    def _answer_without_store(self, question: _Question) -> None:
        key, claim = question.reservation.key, question.claim
        counts_requests = key.limits.requests_per_minute is not None or key.limits.concurrent is not None
        if self._on_failure == "deny" and (counts_requests or claim.least_tokens or claim.least_usd):
            message = "The gateway cannot read this key's limits from its store."
            _refuse(question, GatewayError(503, message, code="store_unavailable", retry_after=1))
        else:
            # Held all the same, so that it counts from the moment that the store is back.
            tokens = min(claim.most_tokens, key.limits.tokens_per_minute or 0)
            usd = min(claim.most_usd, key.budget.usd) if key.budget else 0.0
            self._grant(question, Held(claim.requests, tokens, usd))


def _refuse(question: _Question, error: GatewayError) -> None:
    if not question.answer.done():
        question.answer.set_exception(error)


def _finish(waiters: list[asyncio.Future[None]]) -> None:
    for waiter in waiters:
        if not waiter.done():
            waiter.set_result(None)
