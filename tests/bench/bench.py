"""What scenarios are made of: running proxies, kinds of load, and interleaved rounds."""

import asyncio
import contextlib
import gc
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import mean
from time import perf_counter

from tests.bench.backend import Backend
from tests.bench.chats import Chat, Writer
from tests.bench.client import Client, Failure
from tests.bench.process import CACHE, Process, free_port
from tests.bench.profiling import profiled
from tests.bench.proxies import Proxy
from tests.bench.results import CPU, Figures

CONCURRENCY = 32
QUICK = 0.3
"""The effort of a warm-up, and of --quick."""
Trial = Callable[[], Awaitable[dict[str, float]]]


@dataclass
class Running:
    proxy: Proxy
    process: Process
    client: Callable[[], Client]
    seconds_to_ready: float
    url: str

    async def ask(self, chat: Chat) -> None:
        with self.client() as client:
            await client.ask(chat)


@dataclass
class Bench:
    writer: Writer
    backend: Backend
    rounds: int
    only: list[str] | None
    profile: bool
    soak_seconds: float
    vllm: Path | None
    baseline: Path | None
    """A checkout of the revision to compare with."""
    trace: Path | None = None
    scenario: str = ""
    effort: float = 1
    """Scales how long each trial lasts."""

    def chosen(self, *proxies: Proxy) -> list[Proxy]:
        return [each for each in proxies if each.is_gateway or self.only is None or each.name in self.only]

    @contextlib.asynccontextmanager
    async def run(self, proxy: Proxy) -> AsyncIterator[Running]:
        port, name = free_port(), f"{self.scenario}.{proxy.name.replace(' ', '-')}"
        command, started = proxy.command(port, self.backend.url), perf_counter()
        with Process(command, proxy.env, CACHE / "run" / f"{name}.log", cwd=proxy.source) as process:
            client = partial(Client, self.backend, port, proxy.counts)
            await self._until_ready(proxy, process, client)
            with profiled(process, name) if self.profile and proxy.is_gateway else contextlib.nullcontext():
                yield Running(proxy, process, client, perf_counter() - started, f"http://127.0.0.1:{port}")

    @contextlib.asynccontextmanager
    async def run_all(self, *proxies: Proxy) -> AsyncIterator[list[Running]]:
        async with contextlib.AsyncExitStack() as stack:
            yield [await stack.enter_async_context(self.run(proxy)) for proxy in proxies]

    async def compare(self, proxies: list[Proxy], trial: Callable[[Running], Awaitable[dict]]) -> Figures:
        async with self.run_all(*proxies) as running:
            return await self.interleave({each.proxy.name: partial(trial, each) for each in running})

    async def interleave(self, trials: dict[str, Trial]) -> Figures:
        """A short warm-up that does not count, and then the rounds. Each begins with another trial."""
        figures, names = {name: {} for name in trials}, list(trials)
        for turn, effort in enumerate([QUICK] + [self.effort] * self.rounds):
            self.effort = effort
            for name in names[turn % len(names) :] + names[: turn % len(names)]:
                gc.collect()
                try:
                    measured = await trials[name]()
                except* Failure as failures:
                    raise Failure(f"{name}: {failures.exceptions[0]}") from None
                for column, value in measured.items() if turn else ():
                    figures[name].setdefault(column, []).append(value)
        return figures

    async def in_turns(
        self, costs: dict[str, Callable[[], Awaitable[float]]], turns: int
    ) -> dict[str, float]:
        """The means of short bursts that alternate, for costs that differ by less than the machine drifts."""
        rows = [[await cost() for cost in costs.values()] for _ in range(round(turns * self.effort))]
        return dict(zip(costs, map(mean, zip(*rows, strict=True)), strict=True))

    async def together(self, trial: Trial) -> Figures:
        """The rounds of one trial that gives every row's CPU."""
        measured = (await self.interleave({"all": trial}))["all"]
        return {name: {CPU: values} for name, values in measured.items()}

    def chats(self, size: int, seconds: float, **options) -> Iterator[Chat]:
        """New chats until the time is up."""
        deadline = perf_counter() + seconds * self.effort
        while perf_counter() < deadline:
            yield self.writer.chat(size, **options)

    async def _until_ready(self, proxy: Proxy, process: Process, client: Callable[[], Client]) -> None:
        deadline, failure = perf_counter() + 180, None
        while process.is_running() and perf_counter() < deadline:
            try:
                with client() as probe:
                    await probe.ask(self.writer.chat(path=proxy.path))
                return
            except (OSError, Failure) as error:
                failure = error
                await asyncio.sleep(0.005)
        raise Failure(f"{proxy.name} did not get ready: {failure}. See {process.log}")


async def saturate(client: Client, chats: Iterable[Chat], concurrency: int = CONCURRENCY) -> int:
    """Keep so many requests in flight. Returns how many were answered."""
    queue = iter(chats)

    async def work() -> int:
        return len([await client.ask(chat) for chat in queue])

    async with asyncio.TaskGroup() as group:
        workers = [group.create_task(work()) for _ in range(concurrency)]
    return sum(worker.result() for worker in workers)


async def cpu_per_request(running: Running, chats: Iterable[Chat], concurrency: int = CONCURRENCY) -> float:
    with running.client() as client:
        before = running.process.cpu()
        answered = await saturate(client, chats, concurrency)
        return (running.process.cpu() - before) / answered


async def at_rate(
    rate: float, chats: Iterable[Chat], send: Callable[[Chat], Awaitable[float | None]]
) -> list[float]:
    """Send on schedule, whether or not earlier requests are answered. Returns latencies in milliseconds."""
    due, latencies = perf_counter(), []

    async def one(chat: Chat) -> None:
        if seconds := await send(chat):
            latencies.append(seconds * 1e3)

    async with asyncio.TaskGroup() as group:
        for chat in chats:
            group.create_task(one(chat))
            due += 1 / rate
            await asyncio.sleep(due - perf_counter())
    return latencies


@contextlib.asynccontextmanager
async def held_streams(running: Running, chats: list[Chat]) -> AsyncIterator[Callable[[], Awaitable[None]]]:
    """Open every stream, and hold each after its first content. The function given lets them finish."""
    gate, answers = asyncio.Event(), []

    async def finish() -> None:
        gate.set()
        await asyncio.wait([answer.finished for answer in answers])

    with running.client() as client:
        for chat in chats:
            chat.gate = gate
            answers.append((await client.connect()).send(client.prepare(chat)))
            await answers[max(0, len(answers) - CONCURRENCY)].begun
        await asyncio.wait([answer.begun for answer in answers])
        yield finish
        for chat, answer in zip(chats, answers, strict=True):
            client.check(chat, answer)


def percentile(values: list[float], rank: int) -> float:
    return sorted(values)[len(values) * rank // 100]
