"""Scenarios that compare what a request or an event costs."""

import asyncio
from contextlib import AsyncExitStack
from functools import partial
from time import perf_counter

from tests.bench.bench import (
    CONCURRENCY,
    Bench,
    Running,
    at_rate,
    cpu_per_request,
    held_streams,
    percentile,
    saturate,
)
from tests.bench.chats import CHAT, KB, MESSAGES, RESPONSES, TOKENIZE
from tests.bench.client import Client, Failure
from tests.bench.proxies import (
    BARE,
    COUNTING,
    GATEWAY,
    LITELLM,
    PEERS,
    SMG,
    Proxy,
    gateway,
    indexing,
    tokenizing,
    vllm_render,
    vllm_version,
)
from tests.bench.results import CPU, EVENT_CPU, MEMORY, Figures, Result, Target, ratios
from tests.families.catalog import FOLDER

RENDERED_FAMILIES = (
    "smollm2",
    "qwen3",
    "gpt-oss",
    "deepseek-v3.2",
    "deepseek-v4",
    "deepseek-v4.1",
    "mistral-nemo",
)
SMALL, LARGE = KB, 128 * KB
RATES = {SMALL: 400, LARGE: 100}
STREAMS, EVENTS_PER_SECOND = 200, 50
LIMITS = {"limits": {"requests_per_minute": 10**8, "tokens_per_minute": 10**13, "concurrent": 10**4}}
"""All are kept, and none is reached."""
_SPAN_BURST = 2000
"""Fits the exporter's queue, so no span is dropped however the threads take turns."""


async def small(bench: Bench) -> Result:
    """A 1 KB chat, through every proxy."""
    result = await _chats(bench, SMALL, GATEWAY, PEERS, 1.0)
    result.targets.append(_times(result.figures, CPU, GATEWAY, BARE, 2.0))
    return result


async def large(bench: Bench) -> Result:
    """A 128 KB conversation, through every proxy."""
    return await _chats(bench, LARGE, GATEWAY, PEERS, 1.0)


async def streams(bench: Bench) -> Result:
    """200 streams at 50 events a second, through every proxy."""
    return await _streams(bench, GATEWAY, PEERS)


async def small_counted(bench: Bench) -> Result:
    """A 1 KB chat, with a local tokenizer."""
    return await _chats(bench, SMALL, COUNTING, [SMG], 1.5)


async def large_counted(bench: Bench) -> Result:
    """A 128 KB conversation, with a local tokenizer."""
    return await _chats(bench, LARGE, COUNTING, [SMG], 1.5)


async def streams_counted(bench: Bench) -> Result:
    """200 streams, with a local tokenizer."""
    return await _streams(bench, COUNTING, [SMG])


async def small_indexed(bench: Bench) -> Result:
    """A 1 KB chat with balance: tokens on eight replicas, against SMG's cache_aware."""
    ours, theirs = indexing(bench.backend.replica_urls)
    return await _chats(bench, SMALL, ours, [theirs], 1.25)


async def large_indexed(bench: Bench) -> Result:
    """A 128 KB conversation, likewise."""
    ours, theirs = indexing(bench.backend.replica_urls)
    return await _chats(bench, LARGE, ours, [theirs], 1.25)


async def next_turn(bench: Bench) -> Result:
    """The next turn of a counted and indexed 128 KB conversation, against a new one."""

    async def cost(running: Running, is_continued: bool) -> float:
        earlier = [bench.writer.chat(LARGE) for _ in range(CONCURRENCY)]
        await cpu_per_request(running, earlier)
        unseen = [bench.writer.chat(LARGE) for _ in earlier]
        turns = [bench.writer.next_turn(chat) for chat in (earlier if is_continued else unseen)]
        return await cpu_per_request(running, turns)

    async with bench.run(indexing(bench.backend.replica_urls)[0]) as running:
        costs = {"next turn": partial(cost, running, True), "new": partial(cost, running, False)}
        figures = await bench.together(partial(bench.in_turns, costs, 12))
    method = "128 KB conversations, whose earlier turn the gateway has just counted, or has never seen."
    claim = "CPU, times a new one's"
    return Result(method, figures, [Target(claim, ratios(figures, CPU, "next turn", "new"), 0.75)])


async def translated(bench: Bench) -> Result:
    """Streams translated for Messages and Responses clients, against relayed ones."""
    paths = {"relayed": CHAT, "Messages": MESSAGES, "Responses": RESPONSES}
    async with bench.run(GATEWAY) as running:
        figures = await bench.interleave(
            {name: partial(_stream_trial, bench, running, path) for name, path in paths.items()}
        )
    targets = [
        Target(f"{name}: CPU per event, times relayed", ratios(figures, EVENT_CPU, name, "relayed"), 2)
        for name in ("Messages", "Responses")
    ]
    return Result(
        f"{STREAMS} streams at {EVENTS_PER_SECOND} events a second, from a chat backend.", figures, targets
    )


async def spans(bench: Bench) -> Result:
    """Spans with content, exported over OTLP/HTTP."""
    backend, tracing = bench.backend, gateway("tracing", collector=bench.backend.url)
    backend.spans, expected = 0, 1  # The request that showed it ready.

    async def trial(running: Running) -> dict:
        nonlocal expected
        before, answered = running.process.cpu(), 0
        with running.client() as client:
            for _ in range(round(2 * bench.effort)):
                answered += await saturate(client, (bench.writer.chat() for _ in range(_SPAN_BURST)))
                expected += _SPAN_BURST * (running.proxy is tracing)
                deadline = perf_counter() + 10
                while backend.spans != expected:
                    if perf_counter() > deadline:
                        raise Failure(f"{backend.spans} of {expected} spans arrived with their content")
                    await asyncio.sleep(0.01)
        return {CPU: (running.process.cpu() - before) / answered, MEMORY: running.process.memory()}

    figures = await bench.compare(bench.chosen(tracing, GATEWAY, SMG), trial)
    traced, plain = (ratios(figures, CPU, each.name, SMG.name) for each in (tracing, GATEWAY))
    added = [ours - base for ours, base in zip(traced, plain, strict=True)]
    method = (
        f"1 KB chats in bursts of {_SPAN_BURST:,}, each until a collector has every span with its content."
    )
    return Result(method, figures, [Target("Added CPU, times smg's CPU", added, 1.5)])


async def limits(bench: Bench) -> Result:
    """Limits in memory on requests, tokens and concurrency."""
    limited, keyed = gateway("with limits", key=LIMITS), gateway("with a key", key={})

    async def cost(running: Running, client: Client) -> float:
        before = running.process.cpu()
        answered = await saturate(client, (bench.writer.chat() for _ in range(400)))
        return (running.process.cpu() - before) / answered

    async def trial() -> dict:
        # New processes in every round: two of one configuration can differ by 3% for as long as they run.
        async with bench.run_all(limited, keyed, GATEWAY) as running, AsyncExitStack() as clients:
            costs = {
                each.proxy.name: partial(cost, each, clients.enter_context(each.client())) for each in running
            }
            await bench.in_turns(costs, 3)  # To warm them up.
            return await bench.in_turns(costs, 20)

    figures = await bench.together(trial)
    method = (
        "1 KB chats under a key with limits on requests, tokens and concurrency, a key without, and no key."
    )
    return Result(method, figures, [_times(figures, CPU, limited, keyed, 1.1)])


async def tokenize(bench: Bench) -> Result:
    """/tokenize on a 128 KB chat for each renderer, against vLLM. Needs --vllm."""

    async def trial(running: Running) -> dict:
        return {CPU: await cpu_per_request(running, bench.chats(LARGE, 2, path=TOKENIZE), 4)}

    figures, targets = {}, []
    for name in RENDERED_FAMILIES:
        ours, vllm = tokenizing(FOLDER / name), vllm_render(bench.vllm, FOLDER / name)
        pair = await bench.compare([ours, vllm], trial)
        figures |= {f"{name}: {proxy}": row for proxy, row in pair.items()}
        targets.append(Target(f"{name}: CPU, times vLLM's", ratios(pair, CPU, ours.name, vllm.name), 0.1))
    method = f"`/tokenize` on new 128 KB chats, 4 at a time, against vLLM {vllm_version(bench.vllm)}."
    return Result(method, figures, targets)


async def _chats(bench: Bench, size: int, ours: Proxy, peers, limit: float) -> Result:
    async def trial(running: Running) -> dict:
        cpu = await cpu_per_request(running, bench.chats(size, 1.5))
        with running.client() as client, Client(bench.backend, bench.backend.port) as direct:
            through = await at_rate(RATES[size] * running.proxy.share, bench.chats(size, 1.5), client.ask)
            base = await at_rate(RATES[size], bench.chats(size, 0.5), direct.ask)
        added = {
            f"Added p{rank}, ms": percentile(through, rank) - percentile(base, rank) for rank in (50, 99)
        }
        return {CPU: cpu, **added, MEMORY: running.process.memory()}

    figures = await bench.compare(bench.chosen(ours, *peers), trial)
    slower = f" (litellm: {RATES[size] * LITELLM.share:g})" if LITELLM.name in figures else ""
    method = (
        f"{size // KB} KB chats. CPU is with {CONCURRENCY} requests in flight. Latency is at {RATES[size]} "
        f"requests a second{slower}, less that of going direct."
    )
    return Result(method, figures, [_times(figures, CPU, ours, SMG, limit)])


async def _streams(bench: Bench, ours: Proxy, peers) -> Result:
    figures = await bench.compare(bench.chosen(ours, *peers), partial(_stream_trial, bench))
    slower = " litellm falls behind, so its streams are shorter." if LITELLM.name in figures else ""
    method = f"{STREAMS} streams at {EVENTS_PER_SECOND} events a second each, from all open to all ended."
    return Result(method + slower, figures, [_times(figures, EVENT_CPU, ours, SMG, 1.0)])


async def _stream_trial(bench: Bench, running: Running, path: str = CHAT) -> dict:
    events = max(20, round(2 * EVENTS_PER_SECOND * bench.effort * running.proxy.share))
    chats = [
        bench.writer.chat(path=path, events=events, interval=1 / EVENTS_PER_SECOND) for _ in range(STREAMS)
    ]
    async with held_streams(running, chats) as finish:
        before = running.process.cpu()
        await finish()
        return {
            EVENT_CPU: (running.process.cpu() - before) / (STREAMS * events),
            MEMORY: running.process.memory(),
        }


def _times(figures: Figures, column: str, ours: Proxy, base: Proxy, limit: float) -> Target:
    claim = f"{column.partition(',')[0]}, times that of {base.name}"
    return Target(claim, ratios(figures, column, ours.name, base.name), limit)
