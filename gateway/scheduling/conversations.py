"""Recognises a conversation's next turn, and says why its earlier prompt could not be reused.

Each turn that was served is filed under several hashes of its messages. A new request takes its own messages
up to its latest answer, which are what its last turn sent, and looks them up the same way:

1. All of them.
2. All but the system prompt, which may have changed.
3. The last two, in case earlier ones were dropped or edited.
4. The opening and their number, in case later ones were edited.

Every hash includes the client, so a client learns only about its own conversations.
"""

from __future__ import annotations

from array import array
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import compress, count
from operator import ne

from msgspec import Struct

from gateway.core.cache_miss import CacheMiss
from gateway.scheduling.blocks import BLOCK_TOKENS
from gateway.scheduling.prompt import HashedPrompt, Outline

MAX_BYTES = 32 * 2**20
MIN_LOST_TOKENS = 16
"""Fewer are no miss. Many templates end a prompt with a few tokens that its next turn leaves out."""
MIN_EVICTED_TOKENS = 128
"""Engines cache whole blocks, so they always report a little less than they could."""

_TURNS_SEARCHED = 3
_TURN_BYTES = 1000
_BYTES_PER_HASH = 40


class Turn(Struct, array_like=True, gc=False):
    """A prompt that a replica has served."""

    owner: int
    """A hash of the client and the model."""
    replica: str
    tokens: int
    blocks: list[int]
    outline: Outline
    fingerprints: bytes = b""
    """They stay in the process that served it."""


class Continuation(Struct, gc=False):
    """How a prompt follows on from an earlier one."""

    earlier: Turn
    is_next: bool
    """No turn lies between them."""
    common_tokens: int
    """How far the two begin alike."""
    is_exact: bool
    """Sizes are in tokens. Those that were taken from text are only about proportional to them."""

    def cached_on(self, replica: str, matched_blocks: int) -> int:
        """The index knows only whole blocks. The earlier turn's replica also has the tokens after them."""
        has_all = replica == self.earlier.replica and matched_blocks >= self.common_tokens // BLOCK_TOKENS
        return max(matched_blocks * BLOCK_TOKENS, self.common_tokens if has_all else 0)

    def explain(self, outline: Outline, replica: str) -> CacheMiss | None:
        """The miss that is known before the request is sent.

        It does not look at the replica's index, which would tell a client what others have sent.
        """
        earlier, common = self.earlier, self.common_tokens
        message = _first_difference(earlier.outline.messages, outline.messages)
        if (lost := earlier.tokens - common) >= MIN_LOST_TOKENS:
            if earlier.outline.tools != outline.tools:
                return CacheMiss("tools_changed", common, lost)
            if message < len(earlier.outline.messages):
                return CacheMiss("prompt_changed", common, lost, message)
            if earlier.outline.options != outline.options:
                return CacheMiss("prompt_changed", common, lost)
            # Another replica with nothing in common has another model or tokenizer.
            if common or replica == earlier.replica:
                return CacheMiss("template_rewrote", common, lost)
            common = earlier.tokens
        if self.is_next and replica != earlier.replica and common >= MIN_LOST_TOKENS:
            return CacheMiss("rerouted", 0, common)
        return None

    def explain_eviction(self, replica: str, reported_cached: int) -> CacheMiss | None:
        lost = self.common_tokens - reported_cached
        margin = MIN_EVICTED_TOKENS + (0 if self.is_exact else self.common_tokens // 10)
        if self.is_next and replica == self.earlier.replica and lost >= margin:
            return CacheMiss("evicted", reported_cached, lost)
        return None


class Conversations:
    def __init__(self) -> None:
        self._turns: dict[int, Turn] = {}
        self._oldest_first = deque[tuple[Turn, list[int]]]()
        self._size = 0

    def record(self, turn: Turn) -> None:
        keys = list(_keys(turn.owner, turn.outline, _last_request(turn.outline)))
        self._turns.update(dict.fromkeys(keys, turn))
        self._oldest_first.append((turn, keys))
        self._size += _size(turn)
        while self._size > MAX_BYTES:
            oldest, keys = self._oldest_first.popleft()
            self.shrink(oldest)
            self._size -= _size(oldest)
            for key in keys:
                if self._turns.get(key) is oldest:
                    del self._turns[key]

    def shrink(self, turn: Turn) -> None:
        """Drop the bulk of a turn that a later one has replaced. A branch from it is still recognised."""
        self._size -= len(turn.fingerprints)
        turn.fingerprints = b""

    def recognise(self, owner: int, prompt: HashedPrompt) -> Continuation | None:
        if (outline := prompt.outline) is None:
            return None
        for key, is_next in _lookups(owner, outline):
            if (earlier := self._turns.get(key)) is not None:
                return Continuation(
                    earlier, is_next, _common_tokens(earlier, prompt), bool(prompt.fingerprints)
                )
        return None


def _lookups(owner: int, outline: Outline) -> Iterator[tuple[int, bool]]:
    """The surest first. Each comes with whether it would find the latest turn."""
    end = _last_request(outline)
    repeated = _keys(owner, outline, end)
    yield next(repeated), True
    # Other processes may have served the latest turns, so a few before them are looked for too.
    ends = [answer for answer in reversed(outline.answers[-_TURNS_SEARCHED:]) if answer < end]
    for keys in zip(*(_keys(owner, outline, each) for each in ends), strict=True):
        yield from ((key, turns_back == 0) for turns_back, key in enumerate(keys))
    if ends:
        yield next(repeated), True


def _keys(owner: int, outline: Outline, end: int) -> Iterator[int]:
    """The four hashes of the first `end` messages."""
    messages, start = array("I", outline.messages[:end]), outline.system_messages
    yield hash((owner, 1, messages.tobytes()))
    yield hash((owner, 2, messages[start:].tobytes()))
    yield hash((owner, 3, messages[max(start, end - 2) :].tobytes()))
    yield hash((owner, 4, outline.opening, end))


def _last_request(outline: Outline) -> int:
    """Where its messages end, less an answer that the client has begun for the model to continue."""
    end = len(outline.messages)
    return end - 1 if outline.answers and outline.answers[-1] == end - 1 else end


def _common_tokens(earlier: Turn, prompt: HashedPrompt) -> int:
    assert prompt.outline is not None
    before, after = earlier.outline, prompt.outline
    if before.root != after.root:
        return 0
    blocks = _first_difference(earlier.blocks, prompt.blocks)
    start, end = blocks * BLOCK_TOKENS, (blocks + 1) * BLOCK_TOKENS
    if earlier.fingerprints and prompt.fingerprints:
        return start + _first_difference(earlier.fingerprints[start:end], prompt.fingerprints[start:end])
    is_unchanged = before.messages == after.messages[: len(before.messages)] and before.tools == after.tools
    return earlier.tokens if blocks == len(earlier.blocks) and is_unchanged else start


def _first_difference(one: Sequence[int], other: Sequence[int]) -> int:
    """Or the length of the shorter, if that begins the longer."""
    return next(compress(count(), map(ne, one, other)), min(len(one), len(other)))


def _size(turn: Turn) -> int:
    return (
        _TURN_BYTES
        + len(turn.fingerprints)
        + _BYTES_PER_HASH * (len(turn.blocks) + len(turn.outline.messages))
    )
