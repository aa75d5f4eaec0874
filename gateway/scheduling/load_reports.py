"""Keeps a replica's state in step with the load that its engine reports."""

import asyncio
import logging
from collections.abc import Callable
from time import monotonic

from gateway.backends.base import Backend
from gateway.core.errors import GatewayError
from gateway.scheduling.replica_state import ReplicaState

SATURATED_INTERVAL = 0.1
BUSY_INTERVAL = 0.5
IDLE_INTERVAL = 1.0
FAILED_INTERVAL = 3.0
TIMEOUT = 2.0
"""A report that takes longer would be stale, so the last one is dropped."""

logger = logging.getLogger(__name__)


async def follow_load(backend: Backend, state: ReplicaState, name: str) -> None:
    was_failing = False
    try:
        while True:
            failure = await _ask(backend, state)
            if failure and not was_failing:
                logger.info(
                    "%s reports no load, so traffic that bypasses the gateway is unseen. %s", name, failure
                )
            was_failing = failure is not None
            await (asyncio.sleep(FAILED_INTERVAL) if failure else until_due(state))
    finally:
        state.record_load(None, 0, 0, monotonic())


async def _ask(backend: Backend, state: ReplicaState) -> str | None:
    """Returns why there is no report, if there is none."""
    load, failure = None, None
    asked_at, ended = monotonic(), state.assigned - state.running
    try:
        async with asyncio.timeout(TIMEOUT):
            load = await backend.load()
    except TimeoutError:
        failure = f"Its metrics took over {TIMEOUT:g} s."
    except GatewayError as error:
        failure = error.message[:200]
    state.record_load(load, state.assigned - ended, asked_at, monotonic())
    return failure


async def until_due(state: ReplicaState, clock: Callable[[], float] = monotonic) -> None:
    reported_at = clock()
    while True:
        await asyncio.sleep(SATURATED_INTERVAL)
        if state.was_saturated or clock() - reported_at >= (
            BUSY_INTERVAL if state.running else IDLE_INTERVAL
        ):
            return
