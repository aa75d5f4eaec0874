"""The order of one model's waiting requests.

A lower priority goes first. Within a priority, the client that has been served the fewest tokens for its
weight goes first. One that was idle joins at the count of those that are being served, so it saves up
nothing. This is the Virtual Token Counter of Sheng et al. (arXiv 2401.00588). The count here includes the
client's next prompt, so that a huge one which is hard to place does not hold up small ones.
The waiting clients of a team divide its weight, so more keys do not give a team a larger share.

Requests that wait for different replicas are in different lanes, so a full replica holds up only its own.
"""

from __future__ import annotations

from collections import Counter, OrderedDict
from collections.abc import Collection, Container, Iterator
from typing import Generic, Protocol, TypeAlias, TypeVar

from gateway.scheduling.choice import Ticket
from gateway.scheduling.replica_state import ReplicaState

MAX_IDLE_COUNTERS = 4096

Lane: TypeAlias = frozenset[ReplicaState]
_Flow: TypeAlias = tuple[int, str, str | None]
"""A priority, a client and its team."""


class Waiting(Protocol):
    ticket: Ticket
    tokens: int
    lane: Lane


W = TypeVar("W", bound=Waiting)


class FairQueue(Generic[W]):
    def __init__(self) -> None:
        self._lanes: dict[Lane, dict[_Flow, OrderedDict[W, None]]] = {}
        self._backlogs = Counter[_Flow]()
        self._team_flows = Counter[tuple[int, str | None]]()
        """How many clients wait, by priority and team."""
        self._length = 0
        self._served: dict[_Flow, float] = {}
        """Tokens, divided by the client's weight."""
        self._last_served: dict[int, float] = {}
        """By priority."""

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[W]:
        return (waiter for lane in self._lanes.values() for waiters in lane.values() for waiter in waiters)

    @property
    def lanes(self) -> Collection[Lane]:
        return self._lanes

    def backlog(self, ticket: Ticket) -> int:
        return self._backlogs[_flow(ticket)]

    def add(self, waiter: W) -> None:
        """One that returns to the queue takes its old place at the front of its client's."""
        flow = _flow(waiter.ticket)
        if flow not in self._backlogs:
            self._served[flow] = max(self._served.get(flow, 0), self._joining_count(flow[0], waiter.lane))
            self._team_flows[flow[0], flow[2]] += 1
        waiters = self._lanes.setdefault(waiter.lane, {}).setdefault(flow, OrderedDict())
        waiters[waiter] = None
        if waiter.ticket.number < next(iter(waiters)).ticket.number:
            waiters.move_to_end(waiter, last=False)
        self._backlogs[flow] += 1
        self._length += 1

    def remove(self, waiter: W) -> None:
        flow, lane = _flow(waiter.ticket), self._lanes[waiter.lane]
        del lane[flow][waiter]
        if not lane[flow]:
            del lane[flow]
        if not lane:
            del self._lanes[waiter.lane]
        if backlog := self._backlogs.pop(flow) - 1:
            self._backlogs[flow] = backlog
        elif others := self._team_flows.pop((flow[0], flow[2])) - 1:
            self._team_flows[flow[0], flow[2]] = others
        self._length -= 1
        if len(self._served) > len(self._backlogs) + MAX_IDLE_COUNTERS:
            self._served = {each: self._served[each] for each in self._backlogs}

    def head(self, but_lanes: Container[Lane] = ()) -> W | None:
        lanes = (flows for lane, flows in self._lanes.items() if lane not in but_lanes)
        return min(
            (next(iter(each)) for flows in lanes for each in flows.values()), key=self.rank, default=None
        )

    def rank(self, waiter: W) -> tuple[int, float, int]:
        ticket = waiter.ticket
        return (
            ticket.priority,
            self._served[_flow(ticket)] + waiter.tokens / self._weight(ticket),
            ticket.number,
        )

    def record_start(self, ticket: Ticket, tokens: int) -> None:
        self._last_served[ticket.priority] = self._served.get(_flow(ticket), 0)
        self.charge(ticket, tokens)

    def charge(self, ticket: Ticket, tokens: int) -> None:
        if (flow := _flow(ticket)) in self._served:
            self._served[flow] += tokens / self._weight(ticket)

    def to_refuse(self) -> W:
        """The newest request of the largest backlog in the worst priority. A team's backlogs count as one."""
        by_team = Counter[tuple[int, str | None]]()
        for (priority, _, team), backlog in self._backlogs.items():
            by_team[priority, team] += backlog

        def badness(waiter: W) -> tuple[int, ...]:
            ticket, own = waiter.ticket, self.backlog(waiter.ticket)
            shared = own if ticket.sharing_team is None else by_team[ticket.priority, ticket.sharing_team]
            return ticket.priority, shared, own, ticket.number

        return max(
            (next(reversed(each)) for lane in self._lanes.values() for each in lane.values()), key=badness
        )

    def _weight(self, ticket: Ticket) -> float:
        if ticket.sharing_team is None:
            return ticket.weight
        waiting = self._team_flows[ticket.priority, ticket.sharing_team]
        return ticket.weight / (waiting + (_flow(ticket) not in self._backlogs))

    def _joining_count(self, priority: int, lane: Lane) -> float:
        """Another lane may have been served far ahead of this one."""
        waiting = (self._served[flow] for flow in self._lanes.get(lane, ()) if flow[0] == priority)
        return min([self._last_served.get(priority, 0), *waiting])


def _flow(ticket: Ticket) -> _Flow:
    return ticket.priority, ticket.client, ticket.sharing_team
