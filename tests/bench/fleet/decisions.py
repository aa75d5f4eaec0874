"""What the scheduler itself costs as the fleet and the queue grow. It runs in the benchmark's own process."""

import asyncio
import itertools
import random
import tracemalloc
from functools import partial
from time import process_time

import msgspec

from gateway.config.schema import QueueSettings
from gateway.limits.limiter import Limiter
from gateway.scheduling.blocks import BLOCK_TOKENS
from gateway.scheduling.cache_index import CacheIndex
from gateway.scheduling.capacity import Capacity
from gateway.scheduling.choice import PendingRequest, Ticket
from gateway.scheduling.kv_events import KvEvents
from gateway.scheduling.prompt import HashedPrompt
from gateway.scheduling.scheduler import Scheduler
from gateway.telemetry.metrics import Metrics
from tests.bench.bench import Bench
from tests.bench.fleet.simulation import Choice
from tests.bench.results import CPU, Result, Target, ratios

PER_MILLION = "KB for a million cached tokens"
_SETTINGS = QueueSettings(max_wait=600, max_length=10_000)
_ONE_AT_A_TIME = Capacity(max_concurrent=1)
_SYSTEM_PROMPT = list(range(47))


async def decisions(bench: Bench) -> Result:
    """The scheduler's CPU for 8 to 1,000 replicas and 100 to 1,000 waiting requests, and its memory."""
    trials = {f"{count} replicas": partial(_trial, bench, count, 0, 1) for count in (8, 80, 1000)}
    for clients, count in itertools.product(("4 keys", "a key each"), (100, 1000)):
        trials[f"{count} waiting, {clients}"] = partial(
            _trial, bench, 8, count, 4 if clients == "4 keys" else count
        )
    figures = await bench.interleave(trials)
    figures |= {
        "index": {PER_MILLION: [_kilobytes(_fill_index)]},
        "with kv_events": {PER_MILLION: [_kilobytes(_fill_by_events)]},
    }
    pairs = [
        ("80 replicas", "8 replicas"),
        *((f"1000 waiting, {keys}", f"100 waiting, {keys}") for keys in ("4 keys", "a key each")),
    ]
    targets = [
        Target(f"CPU with {more}, times that with {fewer}", ratios(figures, CPU, more, fewer), 10)
        for more, fewer in pairs
    ]
    method = "From arrival to end, for prompts of 28,000 tokens whose first 12,000 every replica has cached."
    return Result(method, figures, targets)


async def _trial(bench: Bench, replicas: int, waiting: int, clients: int) -> dict[str, float]:
    scheduler, limiter, chance = Scheduler(Metrics()), Limiter(None), random.Random(0)
    states = [scheduler.replica(str(number)) for number in range(replicas)]
    for state in states:
        state.cache.store(_SYSTEM_PROMPT)
    left = requests = round(40_000 * bench.effort / replicas) + waiting

    async def client(number: int) -> None:
        nonlocal left
        while left:
            left -= 1
            first = chance.getrandbits(31)
            prompt = HashedPrompt(28_000, [*_SYSTEM_PROMPT, *range(first, first + 62)])
            choices = [Choice(None, state, prompt, capacity=_ONE_AT_A_TIME) for state in states]
            ticket = Ticket("m", _SETTINGS, str(number % clients))
            placement = await scheduler.start(PendingRequest(ticket, choices.copy), limiter)
            await asyncio.sleep(0)
            placement.finish(had_output=True)

    before = process_time()
    await asyncio.gather(*map(client, range(replicas + waiting if waiting else 4)))
    return {CPU: (process_time() - before) * 1e6 / requests}


def _kilobytes(fill) -> float:
    tracemalloc.start()
    kept = fill(CacheIndex(10**6 // BLOCK_TOKENS))
    size = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    del kept
    return size / 1000


def _fill_index(index: CacheIndex) -> object:
    chance = random.Random(0)
    for _ in range(1000):
        index.store([chance.getrandbits(32) for _ in range(40)])
    return index


def _fill_by_events(index: CacheIndex) -> object:
    """In vLLM's default blocks of 16 tokens."""
    events, chance = KvEvents(index, "m"), random.Random(0)
    for _ in range(100):
        hashes, ids = [chance.getrandbits(64) for _ in range(625)], chance.choices(range(50_000), k=10_000)
        stored = {"type": "BlockStored", "block_hashes": hashes, "token_ids": ids, "block_size": 16}
        assert all(events.apply(msgspec.msgpack.encode([0.0, [stored]])))
    return events
