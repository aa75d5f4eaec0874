"""Keeping a long-running worker's memory level."""

import asyncio
import ctypes
import gc
import os
import time

COLLECTION_INTERVAL = 10.0
_REST_PER_PAUSE = 1000
"""With thousands of streams open a collection takes longer, and then it is made less often."""

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "gnu_get_libc_version")
_MALLOC_OPTIONS = {
    # What one thread frees is of no use to another's arena, and under the interpreter's lock one is enough.
    "MALLOC_ARENA_MAX": (-8, 1),
    # Large bodies reuse freed memory. Faulting in fresh pages would hold that lock for tens of milliseconds.
    "MALLOC_MMAP_THRESHOLD_": (-3, 32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": (-1, 128 * 2**20),
}
"""glibc's variable for each, which has the last word, and the arguments of `mallopt`."""


def tune_the_allocator() -> None:
    """Before the first thread starts."""
    for variable, arguments in _MALLOC_OPTIONS.items():
        if _IS_GLIBC and variable not in os.environ:
            _LIBC.mallopt(*arguments)


def settle_in() -> None:
    """What is loaded by now stays for good, so collections need not walk it. What loading freed can go."""
    gc.freeze()
    gc.set_threshold(5000, 10, 10)
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)


async def keep_collecting() -> None:
    """A failed export leaves a cycle that holds its batch. Python counts objects and not bytes, so it
    would let those pile up for minutes."""
    pause = 0.0
    while True:
        await asyncio.sleep(max(COLLECTION_INTERVAL, pause * _REST_PER_PAUSE))
        started = time.thread_time()
        gc.collect()
        pause = time.thread_time() - started
