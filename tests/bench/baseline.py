"""What the working tree costs beside another revision, and beside any peers that are asked for.

A machine's speed drifts by more than two revisions differ. So both run at once and are sent short bursts in
turn. Every round starts new processes, because two of one revision can differ by 3% for as long as they run.
"""

import asyncio
import subprocess
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from time import perf_counter

from tests.bench.bench import CONCURRENCY, Bench, Running, held_streams, saturate
from tests.bench.chats import CHAT, MESSAGES, RESPONSES
from tests.bench.client import Client, Failure
from tests.bench.costs import EVENTS_PER_SECOND, LARGE, LIMITS, SMALL, STREAMS
from tests.bench.process import CACHE, ROOT
from tests.bench.proxies import COUNTING, GATEWAY, PEERS, Proxy, gateway
from tests.bench.results import Result, Target, ratios

ALL_THREADS, MAIN_THREAD = "CPU, µs", "Of that on the main thread, µs"
TURNS = 8
Burst = Callable[[Bench, Running, Client], Awaitable[tuple[float, float]]]
"""Sends some load. Returns the CPU of all threads and of the main one, for each request or event."""


def check_out(revision: str) -> Path:
    """The revision's `gateway` package, in a folder of its own. It runs on today's dependencies."""
    found = subprocess.run(
        ["git", "rev-parse", "--verify", "--quiet", "--short", f"{revision}^{{commit}}"],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    if found.returncode:
        raise SystemExit(f"This repository has no revision {revision}.")
    folder = CACHE / "revisions" / found.stdout.strip()
    folder.mkdir(parents=True, exist_ok=True)
    archive = subprocess.check_output(["git", "archive", folder.name, "gateway"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return folder


async def _cost(running: Running, work: Awaitable, units: int) -> tuple[float, float]:
    process = running.process
    total, main = process.cpu(), process.main_thread_cpu()
    await work
    return (process.cpu() - total) / units, (process.main_thread_cpu() - main) / units


async def _chats(bench: Bench, running: Running, client: Client, size: int, count: int, **options):
    chats = (bench.writer.chat(size, **options) for _ in range(count))
    return await _cost(running, saturate(client, chats), count)


async def _events(bench: Bench, running: Running, client: Client, path: str = CHAT):
    events = EVENTS_PER_SECOND // 2
    chats = [
        bench.writer.chat(path=path, events=events, interval=1 / EVENTS_PER_SECOND) for _ in range(STREAMS)
    ]
    async with held_streams(running, chats) as finish:
        return await _cost(running, finish(), STREAMS * events)


async def _next_turns(bench: Bench, running: Running, client: Client):
    earlier = [bench.writer.chat(LARGE) for _ in range(CONCURRENCY)]
    await saturate(client, earlier)
    return await _cost(running, saturate(client, map(bench.writer.next_turn, earlier)), len(earlier))


async def _traced_chats(bench: Bench, running: Running, client: Client, count: int = 512):
    async def work() -> None:
        expected, deadline = bench.backend.spans + count, perf_counter() + 60
        await saturate(client, (bench.writer.chat() for _ in range(count)))
        while bench.backend.spans < expected:
            if perf_counter() > deadline:
                raise Failure(f"{expected - bench.backend.spans} spans did not arrive with their content")
            await asyncio.sleep(0.01)

    return await _cost(running, work(), count)


def _tracing(bench: Bench) -> Proxy:
    proxy = gateway("tracing", collector=bench.backend.url)
    return replace(proxy, env=proxy.env | {"OTEL_BSP_SCHEDULE_DELAY": "200"})


_small, _large = partial(_chats, size=SMALL, count=400), partial(_chats, size=LARGE, count=64)
_CASES: dict[str, tuple[str, Proxy | Callable[[Bench], Proxy], Burst]] = {
    "small": ("a 1 KB chat", GATEWAY, _small),
    "large": ("a 128 KB chat", GATEWAY, _large),
    "streams": ("an event of a long stream", GATEWAY, _events),
    "short-streams": ("a whole stream of 5 events", GATEWAY, partial(_small, count=200, events=5)),
    "small-counted": ("a counted 1 KB chat", COUNTING, _small),
    "large-counted": ("a counted 128 KB chat", COUNTING, _large),
    "streams-counted": ("an event of a counted stream", COUNTING, _events),
    "next-turn": ("the next turn of a counted 128 KB chat", COUNTING, _next_turns),
    "messages": ("an event translated for a Messages client", GATEWAY, partial(_events, path=MESSAGES)),
    "responses": ("an event translated for a Responses client", GATEWAY, partial(_events, path=RESPONSES)),
    "spans": ("a 1 KB chat and its exported span", _tracing, _traced_chats),
    "limits": ("a 1 KB chat under three limits", gateway("with limits", key=LIMITS), _small),
}
_WITHOUT_PEERS = ("messages", "responses", "spans")


async def _compare(name: str, bench: Bench) -> Result:
    unit, ours, burst = _CASES[name]
    ours = ours if isinstance(ours, Proxy) else ours(bench)
    peers = [peer for peer in PEERS if peer.name in (bench.only or ()) and name not in _WITHOUT_PEERS]
    proxies = [ours, replace(ours, name=bench.baseline.name, source=bench.baseline), *peers]
    figures = {proxy.name: {ALL_THREADS: [], MAIN_THREAD: []} for proxy in proxies}
    turns = max(2, round(TURNS * bench.effort))
    for _ in range(bench.rounds):
        async with bench.run_all(*proxies) as running, AsyncExitStack() as stack:
            sides = [(each, stack.enter_context(each.client()), []) for each in running]
            for turn in range(1 + turns):
                for each, client, costs in sides[:: 1 if turn % 2 else -1]:
                    costs.append(await burst(bench, each, client))
            for each, _, (_warm_up, *costs) in sides:
                for column, values in zip(
                    figures[each.proxy.name].values(), zip(*costs, strict=True), strict=True
                ):
                    column.append(sum(values) / turns)
    column = MAIN_THREAD if name == "spans" else ALL_THREADS  # Exporting may cost more, off the event loop.
    claim = "CPU on the main thread" if name == "spans" else "CPU"
    targets = [
        Target(f"{claim}, times that of {other.name}", ratios(figures, column, ours.name, other.name), limit)
        for other, limit in [(proxies[1], 1.1), *((peer, 1.5 if ours.counts else 1) for peer in peers)]
    ]
    return Result(f"CPU for {unit}, in {turns} alternating bursts a round.", figures, targets)


SCENARIOS = {name: partial(_compare, name) for name in _CASES}
