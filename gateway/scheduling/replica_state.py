"""What is known of one replica's work and cache. No I/O: the time is an argument.

The known requests are those of this process and of its peers. Whatever load the engine reports beyond them is
other traffic.
"""

from collections.abc import Callable

from gateway.backends.engine_metrics import EngineLoad
from gateway.scheduling.blocks import BLOCK_TOKENS
from gateway.scheduling.cache_index import CacheIndex
from gateway.scheduling.prefill import Assignment, PrefillQueue
from gateway.scheduling.prompt import HashedPrompt

ASSUMED_CACHE_TOKENS = 2**20
"""Bounds the index of a replica that reports no cache size."""
MAX_CACHE_TOKENS = 2**26
BACKLOG_TOKENS = 2048
"""With this much prefill in hand, an engine does not idle while the next request is on its way."""
KV_LIMIT = 0.95
KV_LIMIT_WITH_HEADROOM = 0.85
"""The shares of the KV cache that prompts may fill."""


class ReplicaState:
    def __init__(self, id: str, on_change: Callable[[], None]) -> None:
        self.id = id
        """The same in every process."""
        self.cache = CacheIndex(ASSUMED_CACHE_TOKENS // BLOCK_TOKENS)
        self.cache_tokens: int | None = None
        self.prefill = PrefillQueue()
        self.running = 0
        self.context_tokens = 0
        self.assigned = 0
        """All requests so far."""
        self.load: EngineLoad | None = None
        self.other_running = self.other_waiting = 0
        self.other_kv_tokens = 0
        """Negative if the known requests take less room than their size suggests."""
        self.reports_cached_tokens = False
        self.was_saturated = False
        """Since the engine last reported its load."""
        self._has_queue = False
        self._missed_use: int | None = None
        """When a prompt that the engine no longer had was last used."""
        self._on_change = on_change

    def assign(self, assignment: Assignment) -> None:
        cached, held = self.cache.match(assignment.blocks)
        if cached > held:
            assignment.match_used = self.cache.last_use(assignment.blocks[cached - 1])
        self.cache.hold(assignment.blocks)
        self.prefill.add(assignment)
        self.running += 1
        self.assigned += 1
        self.context_tokens += assignment.tokens

    def record_first_token(self, assignment: Assignment, now: float) -> None:
        self.prefill.record_prefilled(assignment, now, is_just_now=True)
        self.cache.store(assignment.blocks)
        self._on_change()

    def record_end(self, assignment: Assignment, had_output: bool, cached: int | None, now: float) -> None:
        """`cached` is how many of its tokens the engine found in its cache, if it said so."""
        self.running -= 1
        self.context_tokens -= assignment.tokens
        self.cache.release(assignment.blocks)
        if cached is not None and assignment.match_used is not None:
            # The margin covers the engine's own block size, and the error of a size that was taken from text.
            self._correct_index(
                assignment.match_used, cached < 0.9 * assignment.cached_tokens - BLOCK_TOKENS / 2
            )
        if had_output:
            self.cache.store(assignment.blocks)
            self.prefill.record_prefilled(assignment, now, is_just_now=False)
        else:
            self.prefill.discard(assignment)
        self._on_change()

    def record_load(self, load: EngineLoad | None, known: int, asked_at: float, now: float) -> None:
        """`known` counts the requests that the engine may have had when it answered. None is no report."""
        # Waiting for one step is normal, so a queue has to show in two reports.
        self._has_queue = bool(load and load.waiting and self.load and self.load.waiting)
        self.load, self.prefill.is_reported, self.was_saturated = load, load is not None, False
        self.other_running = self.other_waiting = self.other_kv_tokens = 0
        if load is not None:
            if load.cache_tokens:
                self.cache_tokens = min(load.cache_tokens, MAX_CACHE_TOKENS)
                self.cache.capacity = self.cache_tokens // BLOCK_TOKENS
            self._record_other_traffic(load, known)
            self.prefill.record_waiting(load.waiting - self.other_waiting, asked_at, now)
        self._on_change()

    def kv_tokens_with(self, prompt: HashedPrompt, held_blocks: int) -> int:
        """What the known requests would hold together with this one. A shared prefix counts once."""
        return (len(self.cache.held) - held_blocks) * BLOCK_TOKENS + prompt.tokens

    def is_saturated(self, prompt: HashedPrompt, keeps_headroom: bool, now: float) -> bool:
        """Whether this prompt would only wait in the engine, where no other could overtake it.

        With `keeps_headroom` it is so a little sooner, which keeps the engine ready for another client. Other
        traffic alone never saturates a replica, or it could shut the gateway's requests out.
        """
        if not self.running:
            return False
        ranks, left = self.load.ranks if self.load else 1, self.prefill.tokens_left(now)
        backlog = left if keeps_headroom and ranks == 1 else self.prefill.tokens_behind(ranks)
        is_saturated = (
            backlog >= BACKLOG_TOKENS
            or (self._has_queue and len(self.prefill) >= 2 + self.running // 4)
            or self._lacks_kv_room(prompt, KV_LIMIT_WITH_HEADROOM if keeps_headroom else KV_LIMIT)
        )
        self.was_saturated |= is_saturated
        return is_saturated

    def _correct_index(self, last_use: int, is_miss: bool) -> None:
        """One miss may have a cause of its own. Two show that all that is older than both is gone."""
        earlier = self._missed_use
        if is_miss:
            if earlier is not None:
                self.cache.evict_up_to(min(earlier, last_use))
            self._missed_use = max(earlier or 0, last_use)
        elif earlier is not None and last_use <= earlier:
            self._missed_use = None

    def _lacks_kv_room(self, prompt: HashedPrompt, limit: float) -> bool:
        """A prompt that can never have room does not wait for it, and is left for the engine to judge."""
        if self.cache_tokens is None or prompt.tokens > limit * self.cache_tokens:
            return False
        needed = self.kv_tokens_with(prompt, self.cache.match(prompt.blocks)[1])
        return needed + min(self.other_kv_tokens, 0) > limit * self.cache_tokens

    def _record_other_traffic(self, load: EngineLoad, known: int) -> None:
        others = max(load.running + load.waiting - known, 0)
        self.other_waiting = min(others, max(load.waiting - len(self.prefill), 0))
        self.other_running = others - self.other_waiting
        if load.kv_usage is not None:
            used = int(load.kv_usage * (self.cache_tokens or ASSUMED_CACHE_TOKENS))
            difference = used - len(self.cache.held) * BLOCK_TOKENS
            # Requests that wait have no blocks yet, so then a low figure says nothing.
            self.other_kv_tokens = max(difference, 0) if load.waiting else difference
