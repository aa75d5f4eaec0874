"""Sends a workload, and sums up how long its requests waited. Times are in modelled seconds."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from statistics import mean

import msgspec

from tests.bench.fleet.workloads import BATCH, Session, Turn, Workload


@dataclass(slots=True)
class Served:
    first_token_at: float
    """By the event loop's clock."""
    prompt_tokens: int
    cached_tokens: int


Send = Callable[[Turn], Awaitable[Served | None]]
"""Returns None if the request failed."""


class Waits(msgspec.Struct):
    """Times to the first token. They and the cached share leave out the batch key and the first quarter."""

    mean: float
    p90: float
    cached_share: float
    failed: int
    batch_finished: int
    """Before the run's time was up."""


async def run(workload: Workload, send: Send, speed: float = 1) -> Waits:
    loop = asyncio.get_running_loop()
    sessions, measured, failed, batch_finished = list(workload.sessions()), [], 0, 0
    start = loop.time()

    def now() -> float:
        return (loop.time() - start) * speed

    async def follow(session: Session) -> None:
        nonlocal failed, batch_finished
        ended_at = 0.0
        for turn in session:
            if (due := ended_at + turn.pause) >= workload.seconds:
                return
            await asyncio.sleep((due - now()) / speed)
            sent_at = now()
            served, ended_at = await send(turn), now()
            if served is None:
                failed += 1
                return
            if turn.key == BATCH:
                batch_finished += ended_at <= workload.seconds
            elif sent_at >= workload.seconds / 4:
                measured.append(((served.first_token_at - start) * speed - sent_at, served))

    await asyncio.gather(*map(follow, sessions))
    waits = sorted(wait for wait, _ in measured)
    cached = sum(each.cached_tokens for _, each in measured) / sum(each.prompt_tokens for _, each in measured)
    return Waits(mean(waits), waits[len(waits) * 9 // 10], cached, failed, batch_finished)
