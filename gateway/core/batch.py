"""Running one call per item of a batch, a few at a time."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

CONCURRENCY = 8


async def map_bounded(
    call: Callable[[Item], Awaitable[Result]], items: Sequence[Item], concurrency: int = CONCURRENCY
) -> list[Result]:
    """Results are in the order of `items`. The first failure is raised and cancels the other calls."""
    if len(items) == 1:  # The usual case. A task would add about 35 microseconds.
        return [await call(items[0])]
    results: dict[int, Result] = {}
    waiting = enumerate(items)

    async def work() -> None:
        for position, item in waiting:
            results[position] = await call(item)
            await asyncio.sleep(0)  # A call that never waits would otherwise block the event loop.

    workers = [asyncio.create_task(work()) for _ in range(min(concurrency, len(items)))]
    try:
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
    return [results[position] for position in range(len(items))]
