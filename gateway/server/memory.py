"""Keeping a long-running worker's memory level."""

import asyncio
import ctypes
import gc
import os
import time

COLLECTION_INTERVAL = 10.0
_MAX_SHARE_OF_CPU = 0.001
"""With thousands of streams open a collection takes longer, so it is made less often."""

_LIBC = ctypes.CDLL(None)
_IS_GLIBC = hasattr(_LIBC, "gnu_get_libc_version")
_MALLOC_OPTIONS = {
    # With one arena, every thread can reuse what another has freed.
    "MALLOC_ARENA_MAX": (-8, 1),
    # Large bodies reuse freed memory. Faulting in fresh pages would hold the GIL for tens of milliseconds.
    "MALLOC_MMAP_THRESHOLD_": (-3, 32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": (-1, 128 * 2**20),
}
"""The arguments of `mallopt`, under the environment variable that overrides them."""


def configure_malloc() -> None:
    """Call it before the first thread starts."""
    for variable, arguments in _MALLOC_OPTIONS.items():
        if _IS_GLIBC and variable not in os.environ:
            _LIBC.mallopt(*arguments)


def freeze_startup_objects() -> None:
    """What is loaded by now is never freed, so the garbage collector can skip it."""
    gc.freeze()
    gc.set_threshold(5000, 10, 10)
    if _IS_GLIBC:
        _LIBC.malloc_trim(0)


async def collect_cycles() -> None:
    """A failed span export leaves a reference cycle that holds megabytes. Python's collector counts
    objects and not bytes, so on its own it would let those pile up for minutes."""
    pause = 0.0
    while True:
        await asyncio.sleep(max(COLLECTION_INTERVAL, pause / _MAX_SHARE_OF_CPU))
        started = time.thread_time()
        gc.collect()
        pause = time.thread_time() - started
