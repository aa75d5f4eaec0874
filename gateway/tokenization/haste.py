"""Work on the event loop gives up when a small input turns out to be costly, to be done again in a thread."""

import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

SECONDS = 0.01
CHARACTERS = 2**20

_BREATHER = 0.01

is_hasty = ContextVar("is_hasty", default=False)


class TooCostlyError(Exception):
    """A template has run for `SECONDS` of CPU, or has printed more than `CHARACTERS`."""


def give_way(characters: int) -> None:
    """Call before a step that keeps the interpreter while it copies so much text.

    The event loop can then clear what queued behind the last such step, rather than wait out several.
    """
    if characters > CHARACTERS and not is_hasty.get():
        time.sleep(_BREATHER)


def hastily(work: Callable[..., T], *arguments: object) -> T:
    before = is_hasty.set(True)
    try:
        return work(*arguments)
    finally:
        is_hasty.reset(before)
