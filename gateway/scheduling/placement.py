"""One of this process's requests on its replica. It tells the replica's state, and the peers, how it goes."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Generic

from msgspec.structs import replace

from gateway.core.cache_miss import CacheMiss
from gateway.core.usage import Usage
from gateway.limits.limiter import Limiter
from gateway.limits.reservation import Reservation
from gateway.scheduling.choice import C, Ticket
from gateway.scheduling.conversations import Conversations, Turn
from gateway.scheduling.peers import Ended, FirstToken, Peers, Served, Started
from gateway.scheduling.policy import match
from gateway.scheduling.prefill import Assignment

LIMIT_RETRY_INTERVAL = 0.25

_numbers = itertools.count()


class Placement(Generic[C]):
    """It counts on its replica from the moment that it is made, until `finish` is called."""

    def __init__(
        self,
        choice: C,
        ticket: Ticket,
        peers: Peers,
        conversations: Conversations,
        clock: Callable[[], float],
    ) -> None:
        self.choice = choice
        self._ticket = ticket
        self._peers = peers
        self._conversations = conversations
        self._clock = clock
        self._number = next(_numbers)
        self._reservations: list[Reservation] = []
        self._is_recorded = False

        prompt, state, (cached, _) = choice.prompt, choice.state, match(choice)
        self._assignment = Assignment(prompt.tokens, prompt.blocks, cached, ticket.is_stream, True, clock())
        state.assign(self._assignment)
        peers.tell(Started(self._number, state.id, prompt.tokens, prompt.blocks, cached, ticket.is_stream))
        self.cache_miss: CacheMiss | None = None
        if choice.continuation is not None and prompt.outline is not None:
            self.cache_miss = choice.continuation.explain(prompt.outline, state.id)

    async def reserve(self, limiter: Limiter) -> bool:
        """Take its share of the backend's limits. One that has no room is not tried again for a moment."""
        choice = self.choice
        for limit in choice.capacity.limits:
            if (reservation := await limit.reserve(limiter, choice.input_tokens, choice.max_output)) is None:
                limit.retry_at = self._clock() + LIMIT_RETRY_INTERVAL
                return False
            self._reservations.append(reservation)
        return True

    def record_first_token(self) -> None:
        self._peers.tell(FirstToken(self._number))
        self._record_turn()
        self.choice.state.record_first_token(self._assignment, self._clock())

    def finish(self, had_output: bool = False, usage: Usage | None = None) -> None:
        choice, cached = self.choice, self._reported_cached(usage)
        for reservation in self._reservations:
            reservation.settle(usage.total if usage else 0, 0.0)
        if had_output:
            self._record_turn()
        if self.cache_miss is None and cached is not None and choice.continuation is not None:
            self.cache_miss = choice.continuation.explain_eviction(choice.state.id, cached)
        self._peers.tell(Ended(self._number, had_output, cached))
        choice.state.record_end(self._assignment, had_output, cached, self._clock())

    def _reported_cached(self, usage: Usage | None) -> int | None:
        """In the prompt's own measure, which for text is not the engine's."""
        state, prompt = self.choice.state, self.choice.prompt
        if usage is None or usage.estimated or not usage.input or not prompt.shows_cache:
            return None
        # Some engines leave the figure out when it is 0.
        state.reports_cached_tokens |= usage.cached_input is not None
        return (
            (usage.cached_input or 0) * prompt.tokens // usage.input if state.reports_cached_tokens else None
        )

    def _record_turn(self) -> None:
        prompt, continuation = self.choice.prompt, self.choice.continuation
        if prompt.outline is None or self._is_recorded:
            return
        self._is_recorded = True
        turn = Turn(self._ticket.owner, self.choice.state.id, prompt.tokens, prompt.blocks, prompt.outline)
        self._peers.tell(Served(turn))
        self._conversations.record(replace(turn, fingerprints=prompt.fingerprints))
        if continuation is not None:
            self._conversations.shrink(continuation.earlier)
