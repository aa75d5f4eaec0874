"""The traffic that is sent to a modelled fleet. Times are in modelled seconds."""

import itertools
import json
import random
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from tests.support.fleet import Message, answer, words

INTERACTIVE, BATCH = "interactive", "batch"
"""The names of the two keys. Figures are about the first."""


@dataclass(frozen=True, slots=True)
class Turn:
    pause: float
    """From the end of the turn before it, or for a first turn from the start of the run."""
    messages: list[Message]
    output_tokens: int
    gateway: int = 0
    key: str = INTERACTIVE


Session = Iterable[Turn]


@dataclass(frozen=True)
class Workload:
    sessions: Callable[[], Iterable[Session]]
    seconds: float = 240
    """No turn begins after this. Those of the first quarter only fill the caches, and are not measured."""
    replicas: int = 8
    gateways: int = 1


def conversations(trace: Path, pace: float = 1.4) -> Workload:
    """A trace in Mooncake's format, in which equal `hash_ids` stand for equal runs of 512 tokens."""

    def session(row: dict) -> Session:
        text = b"".join(words(("trace", each), 512) for each in row["hash_ids"])
        prompt = text[: len(text) * row["input_length"] // (512 * len(row["hash_ids"]))]
        yield Turn(row["timestamp"] / 1000 / pace, [("user", prompt)], max(1, row["output_length"]))

    def sessions() -> Iterator[Session]:
        rows = [json.loads(line) for line in trace.read_text().splitlines() if line.strip()]
        return (session(row) for row in rows if row["timestamp"] / 1000 / pace < Workload.seconds)

    return Workload(sessions)


def agents(seed: int, gateways: int = 1) -> Workload:
    """One new session a second, of 5 to 35 turns, over three system prompts of 12,000 tokens."""
    system_prompts = [("system", words(("agent", number), 12_000)) for number in range(3)]

    def session(name: str, start: float) -> Session:
        chance, pause = random.Random(name), start
        messages = [chance.choice(system_prompts)]
        for turn in range(chance.randint(5, 35)):
            messages = [*messages, ("user", words((name, turn), chance.randint(200, 2500)))]
            output_tokens = chance.randint(50, 250)
            yield Turn(pause, messages, output_tokens, int(chance.random() * gateways))
            messages, pause = [*messages, ("assistant", answer(output_tokens))], chance.expovariate(1 / 3)

    def sessions() -> Iterator[Session]:
        starts = _arrivals(random.Random(seed), per_second=1)
        return (session(f"agent {seed} {number}", start) for number, start in enumerate(starts))

    return Workload(sessions, gateways=gateways)


def documents(seed: int, gateways: int = 1, skew: float = 0.5) -> Workload:
    """16 questions a second about 200 system prompts of 8,000 tokens, some more popular than others."""
    texts = [("system", words(("document", number), 8000)) for number in range(200)]
    popularity = [rank**-skew for rank in range(1, len(texts) + 1)]

    def sessions() -> Iterator[Session]:
        chance = random.Random(seed)
        for number, start in enumerate(_arrivals(chance, per_second=16)):
            question = ("user", words(("question", number), chance.randint(30, 150)))
            messages = [*chance.choices(texts, popularity), question]
            yield [Turn(start, messages, chance.randint(50, 150), int(chance.random() * gateways))]

    return Workload(sessions, gateways=gateways)


def flood(seconds: float = 160) -> Workload:
    """A batch key keeps 200 prompts of 8,000 tokens open on two replicas. Another sends 1,500 every 2 s."""

    def batch_worker(worker: int) -> Session:
        for number in itertools.count():
            yield Turn(0, [("user", words(("batch", worker, number), 8000))], 100, key=BATCH)

    def sessions() -> Iterator[Session]:
        yield from map(batch_worker, range(200))
        for start in range(1, int(seconds), 2):
            yield [Turn(start, [("user", words(("interactive", start), 1500))], 100)]

    return Workload(sessions, seconds, replicas=2)


def _arrivals(chance: random.Random, per_second: float) -> Iterator[float]:
    times = itertools.accumulate(chance.expovariate(per_second) for _ in itertools.count())
    return itertools.takewhile(lambda time: time < Workload.seconds, times)
