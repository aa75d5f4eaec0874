"""Which of a replica's requests still wait for their prefill. No I/O: the time is an argument.

Only a stream shows its first token. But engines serve first come, first served, which gives three more clues:

- When a request has been prefilled, so have all that were sent before it.
- When the engine reports that N requests wait, all but the newest N have begun.
- Prefill goes at a steady rate, which is learned. An overdue request is taken to be prefilled, unless the
  engine reports that it waits.
"""

import math
from collections import OrderedDict
from collections.abc import Sequence
from itertools import islice, takewhile

from msgspec import Struct

ASSUMED_RATE = 10_000.0
"""Tokens a second, until some have been timed."""

_TIMED_TOKENS = 1024
"""A shorter prefill mostly measures the round trip."""
_MOST_PROGRESS = 0.9
"""The share of a prefill that the rate alone can show to be done."""


class Assignment(Struct, eq=False):
    """A request on its replica, from when it is sent until it ends."""

    tokens: int
    blocks: Sequence[int]
    cached_tokens: int
    """What the replica was expected to have."""
    is_stream: bool
    is_own: bool
    """Another process reports its requests late, so they are not timed."""
    sent_at: float
    match_used: int | None = None
    """When the end of its cached prefix was last used, if no running request held that."""
    has_begun: bool = False

    @property
    def new_tokens(self) -> int:
        return max(self.tokens - self.cached_tokens, 1)


class PrefillQueue:
    def __init__(self) -> None:
        self.is_reported = False
        """The engine reports how many requests wait."""
        self._pending = OrderedDict[Assignment, None]()
        self._tokens = 0
        self._since = 0.0
        """When the oldest is taken to have begun."""
        self._rate = ASSUMED_RATE

    def __len__(self) -> int:
        return len(self._pending)

    def add(self, assignment: Assignment) -> None:
        if not self._pending:
            self._since = assignment.sent_at
        self._pending[assignment] = None
        self._tokens += assignment.new_tokens

    def discard(self, assignment: Assignment) -> None:
        if assignment in self._pending:
            del self._pending[assignment]
            self._tokens -= assignment.new_tokens

    def record_prefilled(self, last: Assignment, now: float, is_just_now: bool) -> None:
        if last not in self._pending:
            return
        done = [*takewhile(lambda each: each is not last, self._pending), last]
        tokens, seconds = sum(each.new_tokens for each in done), now - self._since
        for each in done:
            self.discard(each)
        self._since = now
        # If it ended at some earlier time, it can only show that the rate is higher.
        if (
            last.is_own
            and tokens >= _TIMED_TOKENS
            and 0 < seconds < (math.inf if is_just_now else tokens / self._rate)
        ):
            # The time per token is averaged, because first tokens that come together would inflate a rate.
            self._rate = 1 / (0.8 / self._rate + 0.2 * seconds / tokens)

    def record_waiting(self, waiting: int, asked_at: float, now: float) -> None:
        """The engine was asked at that time, and so many of these requests were waiting."""
        arrived = list(takewhile(lambda each: each.sent_at < asked_at, self._pending))
        begun = arrived[: max(len(arrived) - waiting, 0)]
        # All but the last of them are prefilled. A stream is given until the next report to say so itself.
        prefilled = [each for each in begun[:-1] if each.has_begun or not each.is_stream]
        for each in begun:
            each.has_begun = True
        if prefilled:
            self.record_prefilled(prefilled[-1], now, is_just_now=False)

    def tokens_left(self, now: float) -> float:
        while self._pending:
            oldest = next(iter(self._pending))
            expected = oldest.new_tokens / self._rate
            # A stream will show its first token, so it is overdue only if something has gone wrong.
            due = self._since + (4 * expected + 1 if oldest.is_stream else expected)
            if now < due or (self.is_reported and not oldest.has_begun):
                return self._tokens - min(
                    (now - self._since) * self._rate, _MOST_PROGRESS * oldest.new_tokens
                )
            self.discard(oldest)
            self._since = due
        return 0

    def tokens_behind(self, requests: int) -> int:
        """The tokens of all but the oldest so many requests."""
        return self._tokens - sum(each.new_tokens for each in islice(self._pending, requests))
