"""How long a first token takes through each router, in front of modelled replicas on real sockets."""

import asyncio
import contextlib
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from functools import partial
from statistics import mean

import aiohttp
import msgspec

from tests.bench import proxies
from tests.bench.bench import Bench
from tests.bench.chats import TOKENIZER
from tests.bench.client import Failure
from tests.bench.fleet import traffic, workloads
from tests.bench.fleet.workloads import BATCH, INTERACTIVE, Turn, Workload
from tests.bench.process import CACHE, Process, free_port
from tests.bench.results import Figures, Result, Target
from tests.support.fleet import answer
from tests.support.fleet_server import MODEL, ReplicaServer
from tests.support.redis import RedisServer

SPEED = 5
"""Modelled seconds in a real one. A router's own delay therefore counts five times."""
SEEDS = (1, 2, 3)
OURS = "gateway tokens"
WAIT, P90, CACHED, FINISHED = "Mean wait, s", "p90 wait, s", "Cached, %", "Batch requests finished"

Command = Callable[[int, list[str], str | None], list]
"""From its port, the replicas' URLs, and a store's if it has others to share with."""


def _gateway(balance: str, port: int, urls: list[str], store: str | None, queue: dict | None = None) -> list:
    backends = {f"replica-{number}": {"type": "vllm", "url": url} for number, url in enumerate(urls)}
    model = {"balance": balance, "targets": list(backends), "queue": queue}
    config = {
        "server": {"port": port, "access_log": False},
        "backends": backends,
        "models": {MODEL: {**model, "tokenizer": TOKENIZER if balance == "tokens" else None}},
        "keys": {INTERACTIVE: {"key": INTERACTIVE}, BATCH: {"key": BATCH, "priority": 1}},
        "store": store and {"url": store},
    }
    return [sys.executable, "-m", "gateway", "serve", "--config", proxies.write(f"fleet {port}", config)]


def _peer(command: Callable, policy: str) -> Command:
    return lambda port, urls, store: command(port, *urls, policy=policy)


ROUTERS: dict[str, Command] = {
    **{f"gateway {balance}": partial(_gateway, balance) for balance in ("tokens", "prefix", "least_busy")},
    **{
        f"smg {policy}": _peer(proxies.smg, policy) for policy in ("cache_aware", "prefix_hash", "least_load")
    },
    **{
        f"vllm-router {policy}": _peer(proxies.vllm_router, policy)
        for policy in ("cache_aware", "consistent_hash")
    },
}


async def conversations(bench: Bench) -> Result:
    """Production chat traffic on eight modelled replicas. Needs --trace."""
    figures = await _compare(bench, [workloads.conversations(bench.trace)], at_once=2)
    return _against_best_rival(f"The trace {bench.trace.name} at 1.4 times its pace.", figures, 0.75)


async def agents(bench: Bench) -> Result:
    """Agents' sessions on eight modelled replicas."""
    figures = await _compare(bench, [workloads.agents(seed) for seed in SEEDS], at_once=3)
    return _against_best_rival(f"{workloads.agents.__doc__} Three seeds.", figures, 0.75)


async def two_gateways(bench: Bench) -> Result:
    """The same, with each turn sent to one of two routers. Ours share a Redis."""
    figures = await _compare(bench, [workloads.agents(seed, gateways=2) for seed in SEEDS], at_once=3)
    return _against_best_rival(
        "Agents, with each turn sent to one of two routers. Three seeds.", figures, 0.75
    )


async def documents(bench: Bench) -> Result:
    """Questions about shared documents on eight modelled replicas."""
    figures = await _compare(bench, [workloads.documents(SEEDS[0])], at_once=1)
    return _against_best_rival(workloads.documents.__doc__, figures, 1.25)


async def flood(bench: Bench) -> Result:
    """One key's waits while another floods two modelled replicas."""
    unqueued = "gateway least_busy"
    routers = {OURS: partial(ROUTERS[OURS], queue={"max_wait": "10m"}), unqueued: ROUTERS[unqueued]}
    figures = await _compare(bench, [workloads.flood()], 1, routers)
    ours, base = figures[OURS], figures[unqueued]
    targets = [
        Target("The other key's p90 wait, times that with no queue", [ours[P90][0] / base[P90][0]], 1 / 20),
        Target(
            "The share of the batch's throughput that is lost",
            [1 - ours[FINISHED][0] / base[FINISHED][0]],
            0.1,
        ),
    ]
    return Result(workloads.flood.__doc__, figures, targets)


SCENARIOS = {
    f"fleet-{each.__name__.replace('_', '-')}": each
    for each in (conversations, agents, documents, two_gateways, flood)
}


def _against_best_rival(method: str, figures: Figures, limit: float) -> Result:
    waits = {name: mean(row[WAIT]) for name, row in figures.items()}
    ours = waits.pop(OURS)
    best = min(waits, key=waits.get)
    return Result(
        method,
        figures,
        [Target(f"Mean wait, times that of the best rival ({best})", [ours / waits[best]], limit)],
    )


async def _compare(bench: Bench, runs: list[Workload], at_once: int, routers=ROUTERS) -> Figures:
    """A run mostly waits, so `at_once` can share the machine where a few milliseconds do not matter."""
    room = asyncio.Semaphore(at_once)

    async def measure(name: str) -> dict[str, list[float]]:
        results = []
        for workload in runs:
            async with room:
                results.append(await _run(name, routers[name], workload))
        if failed := sum(each.failed for each in results):
            if name.startswith("gateway"):
                raise Failure(f"{name} failed {failed} requests")
            print(f"{name} failed {failed} requests, which are left out", file=sys.stderr)
        columns = {
            WAIT: "mean",
            P90: "p90",
            **({FINISHED: "batch_finished"} if results[0].batch_finished else {}),
        }
        figures = {column: [getattr(each, field) for each in results] for column, field in columns.items()}
        return figures | {CACHED: [100 * each.cached_share for each in results]}

    names = [name for name in routers if bench.only is None or name.split()[0] in ("gateway", *bench.only)]
    async with asyncio.TaskGroup() as group:
        tasks = {name: group.create_task(measure(name)) for name in names}
    return {name: task.result() for name, task in tasks.items()}


async def _run(name: str, command: Command, workload: Workload) -> traffic.Waits:
    async with contextlib.AsyncExitStack() as stack:
        replicas = [
            await stack.enter_async_context(ReplicaServer(speed=SPEED)) for _ in range(workload.replicas)
        ]
        store = None
        if name == OURS and workload.gateways > 1:
            store = stack.enter_context(RedisServer(stack.enter_context(tempfile.TemporaryDirectory()))).url
        urls = [replica.url for replica in replicas]
        routers = [
            await stack.enter_async_context(_router(name, command, urls, store))
            for _ in range(workload.gateways)
        ]
        return await traffic.run(workload, lambda turn: _send(routers[turn.gateway], turn), SPEED)


@contextlib.asynccontextmanager
async def _router(name: str, command: Command, urls: list[str], store: str | None) -> AsyncIterator:
    port, log = free_port(), CACHE / "run" / f"fleet.{name.replace(' ', '-')}.log"
    connector, timeout = aiohttp.TCPConnector(limit=0), aiohttp.ClientTimeout()
    with Process(command(port, urls, store), {}, log) as process:
        async with aiohttp.ClientSession(
            f"http://127.0.0.1:{port}", connector=connector, timeout=timeout
        ) as session:
            while not await _send(session, Turn(0, [("user", b" are you ready")], 1)):
                if not process.is_running():
                    raise Failure(f"{name} did not start. See {log}")
                await asyncio.sleep(0.2)
            await asyncio.sleep(2)  # Peers register their replicas one by one.
            yield session


async def _send(session: aiohttp.ClientSession, turn: Turn) -> traffic.Served | None:
    body = {
        "model": MODEL,
        "messages": [{"role": role, "content": text.decode()} for role, text in turn.messages],
        "max_tokens": turn.output_tokens,
        "stream": True,
        "stream_options": {"include_usage": True},
    }
    headers = {"authorization": f"Bearer {turn.key}", "content-type": "application/json"}
    first_token_at, text, usage = None, "", None
    try:
        async with session.post(
            "/v1/chat/completions", data=msgspec.json.encode(body), headers=headers
        ) as response:
            async for line in response.content:
                if line.startswith(b"data: {"):
                    first_token_at = first_token_at or asyncio.get_running_loop().time()
                    event = msgspec.json.decode(line[6:])
                    text += "".join(choice["delta"].get("content", "") for choice in event.get("choices", ()))
                    usage = event.get("usage") or usage
    except aiohttp.ClientError:
        return None
    if usage is None or text != answer(turn.output_tokens).decode():
        return None
    return traffic.Served(
        first_token_at, usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]
    )
