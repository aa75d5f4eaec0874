"""A model of one vLLM replica: its scheduler, its prefix cache and the time that its steps take.

Requests are served first come, first served, in steps. A step gives one token to each request that is
decoding, and spends the rest of its budget on prefill, in chunks. A request is admitted when the KV cache has
room for its prompt and its whole answer, so nothing is ever preempted. Blocks that no running request holds
stay cached, and the least recently used are evicted.

`Replica` has no clock and does no I/O. `RunningReplica` drives it from the event loop's clock, which may be a
virtual one, and fleet_server.py puts that on a socket.

It needs no tokenizer either: every four bytes are a token. For text made by `words`, its counts equal those
of SmolLM2's tokenizer and chat template, so a gateway that counts with them agrees with its usage.
"""

import asyncio
import functools
import itertools
import random
import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

TOKEN_BYTES = 4
_WORDS = re.findall(
    r"\w+",
    "the and for you are can was not all has man but per out one who its how his our may act use new "
    "any had off add get two her set see way art fun own she car end too day now did him met let few "
    "top air law bus due old try low say key run why men put age",
)
_POOL_TOKENS = 2**18

Message = tuple[str, bytes]
"""A role and its text."""


@functools.cache
def _pool() -> bytes:
    return "".join(f" {word}" for word in random.Random(0).choices(_WORDS, k=_POOL_TOKENS)).encode() * 2


def words(name: object, tokens: int) -> bytes:
    """Text of so many tokens. One name always gives the same text, and another differs from the start."""
    chance = random.Random(str(name))
    opening = "".join(f" {word}" for word in chance.choices(_WORDS, k=8)).encode()
    start = chance.randrange(_POOL_TOKENS) * TOKEN_BYTES
    return (opening + _pool()[start : start + tokens * TOKEN_BYTES])[: tokens * TOKEN_BYTES]


@functools.lru_cache(maxsize=4096)
def answer(tokens: int) -> bytes:
    """What a replica generates. A conversation that repeats it in its next turn finds it cached."""
    return words("answer", tokens)


_HEADS = defaultdict(lambda: b"<im>role<nl>", system=b"<im>syst<nl>", user=b"<im>user<nl>")
_HEADS["assistant"] = b"<im>assistnt<nl>"
_DEFAULT_SYSTEM = ("system", b"dflt" * 16)


def render(messages: list[Message]) -> bytes:
    """The prompt, four bytes to a token. `memoryview(prompt).cast("I")` can stand for its token ids."""
    parts = []
    for role, text in messages if messages[0][0] == "system" else [_DEFAULT_SYSTEM, *messages]:
        parts += (_HEADS[role], text, b" " * (-len(text) % TOKEN_BYTES), b"<\\m><nl>")
    return b"".join([*parts, _HEADS["assistant"]])


def block_hashes(text: bytes, block_tokens: int, parent: int = 0) -> list[int]:
    """Each hash covers all the text up to its block's end. The last block may be partial."""
    size = block_tokens * TOKEN_BYTES
    return [parent := hash((parent, text[start : start + size])) for start in range(0, len(text), size)]


@dataclass(frozen=True)
class Hardware:
    cache_tokens: int = 400_000
    block_tokens: int = 64
    max_running: int = 128
    step_tokens: int = 8192
    seconds_per_step: float = 15e-3
    seconds_per_token: float = 0.08e-3
    seconds_per_context_token: float = 0.04e-6
    """For each token in the context of each request that is decoding."""


@dataclass(eq=False, slots=True)
class Sequence:
    """One request on a replica."""

    prompt: bytes
    output_tokens: int
    on_output: Callable[["Sequence"], None]
    """Called at the first token, at the last, and every `Replica.output_every` tokens between them."""
    salt: str = ""
    """Prompts with different salts share no blocks."""
    prompt_tokens: int = 0
    cached_tokens: int = 0
    computed_tokens: int = 0
    """Of the prompt, the cached ones included."""
    generated: int = 0
    first_token_at: float | None = None
    blocks: list[int] = field(default_factory=list)
    first_step: int = 0

    @property
    def is_finished(self) -> bool:
        return self.generated == self.output_tokens


class PrefixCache:
    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.held: dict[int, int] = {}
        """How many running requests use each block."""
        self._evictable: OrderedDict[int, None] = OrderedDict()

    def acquire(self, blocks: list[int]) -> int | None:
        """How many leading blocks were cached, or None if they do not fit beside those that are held."""
        held, evictable = self.held, self._evictable
        # A request holds every block before one that it holds, so the shared blocks come first.
        shared = len(list(itertools.takewhile(held.__contains__, blocks)))
        if len(held) + len(blocks) - shared > self.capacity:
            return None
        for block in blocks[:shared]:
            held[block] += 1
        reused = list(itertools.takewhile(evictable.__contains__, blocks[shared:]))
        for block in reused:
            del evictable[block]
        held.update(dict.fromkeys(blocks[shared:], 1))
        for _ in range(len(held) + len(evictable) - self.capacity):
            evictable.popitem(last=False)
        return shared + len(reused)

    def release(self, blocks: list[int]) -> None:
        """As in vLLM, a prompt's end is evicted before its start."""
        held, evictable = self.held, self._evictable
        for block in reversed(blocks):
            if users := held.pop(block) - 1:
                held[block] = users
            else:
                evictable[block] = None


class Replica:
    """Call `advance` when the time reaches `step_ends_at`. A step's cost does not grow with its batch."""

    def __init__(self, hardware: Hardware | None = None, output_every: int = 1) -> None:
        self.hardware, self.output_every = hardware or Hardware(), output_every
        self.cache = PrefixCache(self.hardware.cache_tokens // self.hardware.block_tokens)
        self.waiting: deque[Sequence] = deque()
        self.running: set[Sequence] = set()
        self.step_ends_at: float | None = None
        """None while it is idle."""
        self._step = 0
        self._prefilling: Sequence | None = None
        self._prefilled: list[Sequence] = []
        """Those whose prefill ends in this step."""
        self._due: defaultdict[int, list[Sequence]] = defaultdict(list)
        """By the step at whose end they next have output to report."""
        self._decoding = self._context_tokens = 0
        self._is_cache_full = False

    @property
    def kv_usage(self) -> float:
        return len(self.cache.held) / self.cache.capacity

    def submit(self, sequence: Sequence, now: float) -> None:
        text = sequence.prompt + answer(sequence.output_tokens)
        sequence.blocks = block_hashes(text, self.hardware.block_tokens, hash(sequence.salt))
        if len(sequence.blocks) > self.cache.capacity:
            raise ValueError("The request is larger than the KV cache.")
        sequence.prompt_tokens = len(sequence.prompt) // TOKEN_BYTES
        self.advance(now)
        self.waiting.append(sequence)
        if self.step_ends_at is None:
            self._begin_step(now)

    def abort(self, sequence: Sequence) -> None:
        """Its client has left."""
        if sequence in self.running:
            self._remove(sequence)
        elif sequence in self.waiting:
            self.waiting.remove(sequence)
            self._is_cache_full = False

    def advance(self, now: float) -> None:
        while (end := self.step_ends_at) is not None and end <= now:
            with_output = self._end_step(end)
            self._begin_step(end)
            for sequence in with_output:
                sequence.on_output(sequence)

    def _begin_step(self, now: float) -> None:
        hardware = self.hardware
        budget = hardware.step_tokens - self._decoding
        while budget > 0 and (sequence := self._prefilling or self._admit()):
            chunk = min(budget, sequence.prompt_tokens - sequence.computed_tokens)
            sequence.computed_tokens += chunk
            budget -= chunk
            self._prefilling = sequence if sequence.computed_tokens < sequence.prompt_tokens else None
            if not self._prefilling:
                self._prefilled.append(sequence)
        seconds = (
            hardware.seconds_per_step
            + hardware.seconds_per_token * (hardware.step_tokens - budget)
            + hardware.seconds_per_context_token * self._context_tokens
        )
        self.step_ends_at = now + seconds if self.running else None

    def _admit(self) -> Sequence | None:
        if not self.waiting or self._is_cache_full or len(self.running) >= self.hardware.max_running:
            return None
        if (hits := self.cache.acquire(self.waiting[0].blocks)) is None:
            self._is_cache_full = True
            return None
        sequence, size = self.waiting.popleft(), self.hardware.block_tokens
        # Only whole blocks count, and the last token of a prompt is always computed.
        sequence.cached_tokens = min(hits, (sequence.prompt_tokens - 1) // size) * size
        sequence.computed_tokens = sequence.cached_tokens
        self.running.add(sequence)
        return sequence

    def _end_step(self, now: float) -> list[Sequence]:
        self._step += 1
        self._context_tokens += self._decoding
        due = [each for each in self._due.pop(self._step, []) + self._prefilled if each in self.running]
        self._prefilled = []
        for sequence in due:
            if sequence.first_token_at is None:
                sequence.first_token_at, sequence.first_step = now, self._step
                self._decoding += 1
                self._context_tokens += sequence.prompt_tokens
            sequence.generated = self._step - sequence.first_step + 1
            if left := sequence.output_tokens - sequence.generated:
                self._due[self._step + min(left, self.output_every)].append(sequence)
            else:
                self._remove(sequence)
        return due

    def _remove(self, sequence: Sequence) -> None:
        self.running.remove(sequence)
        self.cache.release(sequence.blocks)
        sequence.prompt, sequence.blocks, self._is_cache_full = b"", [], False
        if sequence.first_token_at is not None:
            self._decoding -= 1
            self._context_tokens -= sequence.prompt_tokens + self._step - sequence.first_step
        elif sequence is self._prefilling:
            self._prefilling = None


class RunningReplica(Replica):
    def __init__(self, hardware: Hardware | None = None, speed: float = 1, output_every: int = 16) -> None:
        """`speed` is the modelled seconds in one of the event loop's."""
        super().__init__(hardware, output_every)
        self._speed, self._loop = speed, asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None

    async def generate(self, prompt: bytes, output_tokens: int, salt: str = "") -> AsyncIterator[Sequence]:
        """Yields the request whenever it has further output."""
        has_output = asyncio.Event()
        sequence = Sequence(prompt, output_tokens, lambda _: has_output.set(), salt)
        self.submit(sequence, self._loop.time() * self._speed)
        if self._timer is None:
            self._tick(0)
        try:
            is_finished = False
            while not is_finished:
                await has_output.wait()
                has_output.clear()
                is_finished = sequence.is_finished
                yield sequence
        finally:
            self.abort(sequence)

    def _tick(self, due: float) -> None:
        self.advance(max(due, self._loop.time() * self._speed))
        due = self.step_ends_at
        self._timer = None if due is None else self._loop.call_at(due / self._speed, self._tick, due)
