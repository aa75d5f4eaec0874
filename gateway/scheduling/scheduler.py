"""Starts each request as soon as a replica can take it, and holds it in its model's queue until then.

`start` places a request at once if nobody waits for the same replicas. Otherwise `_dispatch` does, in the
queues' order, whenever a replica's state changes. Both decide from what this process knows, with no I/O. The
request's own task then reserves the backend's limits in the store, and returns to the queue if it is refused.
"""

from __future__ import annotations

import asyncio
import contextlib
import math
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from time import monotonic
from typing import Any, Generic
from weakref import WeakValueDictionary

from gateway.core.errors import GatewayError, overloaded
from gateway.limits.limiter import Limiter
from gateway.scheduling.choice import C, PendingRequest, Ticket
from gateway.scheduling.conversations import Conversations
from gateway.scheduling.fair_queue import FairQueue, Lane
from gateway.scheduling.peers import Peers, QueueHead, lane_id
from gateway.scheduling.placement import Placement
from gateway.scheduling.policy import PeerKnowledge, by_tokens
from gateway.scheduling.prompt import PromptHasher
from gateway.scheduling.replica_state import ReplicaState
from gateway.telemetry.metrics import Metrics

TICK = 0.025
"""While requests wait, replicas are also looked at this often, since prefill and limits move with time."""
PEER_TIMEOUT = 0.2
"""How long free capacity is left to another process whose waiting request should go first."""
CONTENTION_WINDOW = 30.0
"""For so long after two clients have used a model, one with a backlog leaves room for the other."""
UNSHARED_WINDOW = 300.0
"""For so long after a conversation has skipped a turn, another process is taken to have served that."""


@dataclass(slots=True, eq=False)
class _Waiter(Generic[C]):
    request: PendingRequest[C]
    ticket: Ticket
    tokens: int
    lane: Lane
    since: float
    outcome: asyncio.Future[Placement[C] | None]
    is_queued: bool = True


class _ModelQueue(FairQueue[_Waiter[Any]]):
    def __init__(self) -> None:
        super().__init__()
        self.last_client: str | None = None
        self.contended_until = self.last_start = -math.inf
        self.peer_deadlines: dict[Lane, float] = {}
        """Until when a lane's free capacity is left to another process."""

    def remove(self, waiter: _Waiter[Any]) -> None:
        super().remove(waiter)
        if waiter.lane not in self.lanes:
            self.peer_deadlines.pop(waiter.lane, None)

    def head_of(self, waiter: _Waiter[Any]) -> QueueHead:
        return QueueHead(waiter.ticket.priority, max(waiter.since, self.last_start))


class Scheduler:
    """One for each process. It outlives reloads."""

    def __init__(self, metrics: Metrics, clock: Callable[[], float] = monotonic) -> None:
        self._replicas = WeakValueDictionary[str, ReplicaState]()
        self.hasher = PromptHasher()
        self.conversations = Conversations()
        self.peers = Peers(self._replicas, self.conversations)
        self.expects_peers = False
        """The configuration shows that there are other processes."""
        self._metrics = metrics
        self._clock = clock
        self._queues = defaultdict[str, _ModelQueue](_ModelQueue)
        self._waiting = 0
        self._unshared_until = -math.inf
        self._is_dispatch_due = False
        self._tick: asyncio.TimerHandle | None = None

    def replica(self, id: str) -> ReplicaState:
        """Its state lasts for as long as any configuration or request refers to it."""
        return self._replicas.setdefault(id, ReplicaState(id, self._dispatch_soon))

    async def start(self, request: PendingRequest[C], limiter: Limiter) -> Placement[C] | None:
        """The caller must finish the placement. None means that the request's choices have changed."""
        ticket, choices, now = request.ticket, request.choices(), self._clock()
        self._record_arrival(ticket, choices, now)
        if not self._must_queue(choices) and (choice := self._pick(request, choices, False, now)):
            at_once = self._place(choice, ticket)
            if await self._reserve(at_once, limiter):
                return at_once
        lane = frozenset(choice.state for choice in choices)
        tokens = choices[0].prompt.tokens if choices else 0
        since, is_overdue = now - (ticket.waited or 0), False
        while True:
            waiter = _Waiter(request, ticket, tokens, lane, since, asyncio.get_running_loop().create_future())
            if (placement := await self._wait(waiter, is_overdue)) is None:
                return None
            try:
                if await self._reserve(placement, limiter):
                    return placement
            finally:
                self._unlock_limits(placement)
            self._queues[ticket.model].charge(ticket, -placement.choice.prompt.tokens)
            is_overdue = self._clock() - since >= ticket.settings.max_wait

    def charge_output(self, ticket: Ticket, tokens: int) -> None:
        self._queues[ticket.model].charge(ticket, tokens)

    def wake(self, replicas: Collection[ReplicaState] | None = None) -> None:
        """Have the requests that wait for these replicas, or for any, look at their targets again."""
        for queue in self._queues.values():
            for waiter in sorted(queue, key=queue.rank):
                if replicas is None or not waiter.lane.isdisjoint(replicas):
                    self._end_wait(waiter, None)

    def heads(self) -> dict[int, QueueHead]:
        """The next request of each lane, for the peers."""
        heads = [
            (queue.head_of(head), lane_id(lane))
            for queue in self._queues.values()
            for lane in queue.lanes
            if (head := queue.head(but_lanes=set(queue.lanes) - {lane}))
        ]
        return {lane: head for head, lane in sorted(heads, reverse=True)}

    def _record_arrival(self, ticket: Ticket, choices: Sequence[C], now: float) -> None:
        queue = self._queues[ticket.model]
        if queue.last_client not in (None, ticket.client):
            queue.contended_until = now + CONTENTION_WINDOW
        queue.last_client = ticket.client
        if choices and (continuation := choices[0].continuation) and not continuation.is_next:
            self._unshared_until = now + UNSHARED_WINDOW

    def _must_queue(self, choices: Sequence[C]) -> bool:
        """Whether others wait for these replicas, in this process or another."""
        states = [choice.state for choice in choices]
        if self.peers.head(states) is not None:
            return True
        lanes = (lane for queue in self._queues.values() for lane in queue.lanes)
        return self._waiting > 0 and any(not lane.isdisjoint(states) for lane in lanes)

    def _pick(
        self, request: PendingRequest[C], choices: Sequence[C], keeps_headroom: bool, now: float
    ) -> C | None:
        """From the best tier that can take the request."""
        with_room = [choice for choice in choices if choice.capacity.has_room(choice.state, now)]
        for _, group in groupby(with_room, attrgetter("tier")):
            tier = list(group)
            if request.balancer is not None:
                return request.balancer(tier)
            if not all(
                each.capacity.is_engine and each.state.is_saturated(each.prompt, keeps_headroom, now)
                for each in tier
            ):
                return by_tokens(tier, now, self._peer_knowledge(now))
        return None

    def _peer_knowledge(self, now: float) -> PeerKnowledge:
        if self.peers.is_connected:
            return "shared"
        return "unshared" if self.expects_peers or now < self._unshared_until else "none seen"

    def _place(self, choice: C, ticket: Ticket) -> Placement[C]:
        return Placement(choice, ticket, self.peers, self.conversations, self._clock)

    async def _reserve(self, placement: Placement[C], limiter: Limiter) -> bool:
        is_reserved = False
        try:
            is_reserved = await placement.reserve(limiter)
        finally:
            if not is_reserved:
                placement.finish()
        return is_reserved

    def _unlock_limits(self, placement: Placement[C]) -> None:
        for limit in placement.choice.capacity.limits:
            limit.is_locked = False
        self._dispatch_soon()

    async def _wait(self, waiter: _Waiter[C], is_overdue: bool) -> Placement[C] | None:
        ticket, outcome = waiter.ticket, waiter.outcome
        queue, settings, is_new = self._queues[ticket.model], ticket.settings, ticket.waited is None
        timed_out = overloaded(
            f"no replica could take the request within {settings.max_wait:g} s (queue.max_wait)"
        )
        queue.add(waiter)
        self._count(ticket, 1)
        if is_overdue:
            self._refuse(waiter, timed_out)
        self._dispatch()
        if is_new and len(queue) > settings.max_length:
            self._refuse(queue.to_refuse(), overloaded("this model's queue is full (queue.max_length)"))
        if outcome.done():
            return outcome.result()

        call_later, waited = asyncio.get_running_loop().call_later, self._clock() - waiter.since
        timers = [call_later(settings.max_wait - waited, self._refuse, waiter, timed_out)]
        if settings.spill_after is not None:
            timers.append(
                call_later((ticket.spills + 1) * settings.spill_after - waited, self._spill, waiter)
            )
        try:
            return await outcome
        except asyncio.CancelledError:
            self._end_wait(waiter, None)
            if not outcome.cancelled() and not outcome.exception() and (placement := outcome.result()):
                placement.finish()  # The client left just as its turn came.
                self._unlock_limits(placement)
            raise
        finally:
            ticket.waited = self._clock() - waiter.since
            for timer in timers:
                timer.cancel()

    def _spill(self, waiter: _Waiter[C]) -> bool:
        ticket = waiter.ticket
        if not waiter.is_queued or ticket.settings.spill_after is None or not waiter.request.spill():
            return False
        ticket.spills += 1
        self._end_wait(waiter, None)
        return True

    def _refuse(self, waiter: _Waiter[C], error: GatewayError) -> None:
        if not self._spill(waiter):
            self._end_wait(waiter, error)

    def _end_wait(self, waiter: _Waiter[C], outcome: Placement[C] | GatewayError | None) -> None:
        if not waiter.is_queued:
            return
        waiter.is_queued = False
        self._queues[waiter.ticket.model].remove(waiter)
        self._count(waiter.ticket, -1)
        with contextlib.suppress(asyncio.InvalidStateError):  # Its client has left.
            if isinstance(outcome, GatewayError):
                waiter.outcome.set_exception(outcome)
            else:
                waiter.outcome.set_result(outcome)

    def _count(self, ticket: Ticket, change: int) -> None:
        self._waiting += change
        self._metrics.queue_depth(ticket.model, ticket.priority, change)
        self.peers.on_news()

    def _dispatch_soon(self) -> None:
        """Not at once, because the state that has changed may be in the middle of an update."""
        if self._waiting and not self._is_dispatch_due:
            self._is_dispatch_due = True
            asyncio.get_running_loop().call_soon(self._dispatch)

    def _dispatch(self) -> None:
        self._is_dispatch_due = False
        full: set[Lane] = set()
        while waiter := self._next_waiter(full):
            if not self._try_to_start(waiter):
                full.add(waiter.lane)
        if self._tick is not None:
            self._tick.cancel()
        self._tick = asyncio.get_running_loop().call_later(TICK, self._dispatch) if self._waiting else None

    def _next_waiter(self, full: set[Lane]) -> _Waiter[Any] | None:
        """Models may share replicas. Within a priority, their queues take turns."""
        heads = [(queue, head) for queue in self._queues.values() if queue and (head := queue.head(full))]
        return min(heads, key=lambda pair: pair[0].head_of(pair[1]))[1] if heads else None

    def _try_to_start(self, waiter: _Waiter[C]) -> bool:
        """Returns whether it has left the queue."""
        ticket, now = waiter.ticket, self._clock()
        queue, choices = self._queues[ticket.model], waiter.request.choices()
        if waiter.outcome.cancelled() or not choices:
            self._end_wait(waiter, None)
            return True
        keeps_headroom = now < queue.contended_until and queue.backlog(ticket) > 1
        if (choice := self._pick(waiter.request, choices, keeps_headroom, now)) is None:
            queue.peer_deadlines.pop(waiter.lane, None)
            return False
        theirs = self.peers.head(waiter.lane)
        if (
            theirs
            and theirs < queue.head_of(waiter)
            and now < queue.peer_deadlines.setdefault(waiter.lane, now + PEER_TIMEOUT)
        ):
            return False
        queue.record_start(ticket, choice.prompt.tokens)
        queue.last_start = now
        for limit in choice.capacity.limits:
            limit.is_locked = True
        self._end_wait(waiter, self._place(choice, ticket))
        return True
