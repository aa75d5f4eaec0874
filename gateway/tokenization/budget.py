"""A CPU and size budget for work on the event loop. Work that exceeds it is started again in a thread."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

T = TypeVar("T")

SECONDS = 0.01
CHARACTERS = 2**20

_has_budget = ContextVar("has_budget", default=False)


class OverBudgetError(Exception):
    """A template has used `SECONDS` of CPU or has printed more than `CHARACTERS`, or slow work lies ahead."""


def leave_event_loop() -> None:
    """On the event loop it raises, so that the work starts again in a thread. In a thread it does nothing."""
    if _has_budget.get():
        raise OverBudgetError


def run_with_budget(work: Callable[..., T], *arguments: object) -> T:
    before = _has_budget.set(True)
    try:
        return work(*arguments)
    finally:
        _has_budget.reset(before)
