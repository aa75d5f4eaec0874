"""Keeping a long-running worker's memory level."""

import asyncio
import ctypes
import gc

TRIM_INTERVAL = 10.0


def spare_the_collector() -> None:
    """What is loaded by now stays for good, so collections need not walk it."""
    gc.freeze()
    gc.set_threshold(5000, 10, 10)


async def keep_trimming() -> None:
    """Hand back the free pages between live blocks, which glibc would otherwise keep for ever."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim is not None:
        await asyncio.sleep(TRIM_INTERVAL)
        await asyncio.to_thread(trim, 0)
