"""Work on the event loop gives up when a small input turns out to be costly, to be done again in a thread."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

SECONDS = 0.01
CHARACTERS = 2**20

is_hasty = ContextVar("is_hasty", default=False)


class TooCostlyError(Exception):
    """A template has run for `SECONDS` of CPU, or has printed more than `CHARACTERS`."""


def hastily(work: Callable[..., T], *arguments: object) -> T:
    before = is_hasty.set(True)
    try:
        return work(*arguments)
    finally:
        is_hasty.reset(before)
