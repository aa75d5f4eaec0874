"""Settings of the allocator and the garbage collector. docs/performance.md shows what each saves."""

import ctypes
import gc
import os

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
