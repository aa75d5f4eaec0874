"""Keeping a long-running worker's memory level."""

import asyncio
import ctypes
import gc
import time

TIDY_INTERVAL = 10.0
_REST_PER_PAUSE = 1000
"""With thousands of streams open a collection takes longer, and then it is made less often."""


def spare_the_collector() -> None:
    """What is loaded by now stays for good, so collections need not walk it."""
    gc.freeze()
    gc.set_threshold(5000, 10, 10)


async def keep_tidying() -> None:
    """A cancelled request or a failed export leaves a cycle that holds its body. Python counts objects and
    not bytes, so it would let those pile up; and glibc would keep the gaps that they leave for ever."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    pause = 0.0
    while True:
        await asyncio.sleep(max(TIDY_INTERVAL, pause * _REST_PER_PAUSE))
        started = time.thread_time()
        gc.collect()
        pause = time.thread_time() - started
        if trim is not None:
            await asyncio.to_thread(trim, 0)
