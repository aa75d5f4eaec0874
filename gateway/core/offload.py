"""Moves work on a large body to a thread, so that it does not delay other requests."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

LARGE_BODY = 2**19

# A separate pool, so that large bodies cannot fill the loop's default one.
_threads = ThreadPoolExecutor(2, "large-body")


async def offload_if_large(size: int, work: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
    """Run work whose cost grows with `size` bytes: on the loop when small, in a thread when not."""
    if size < LARGE_BODY:
        return work(*arguments)
    return await asyncio.get_running_loop().run_in_executor(_threads, work, *arguments)
