"""A running gateway's use of its database: two background loops, and whether they succeed.

One follows changes to keys and teams, and the other writes the ledger. Both go on trying through an outage.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from gateway.config.schema import DatabaseSettings
from gateway.core.errors import SetupError
from gateway.storage import responses
from gateway.storage.database import (
    FOLLOW,
    LEDGER,
    MIGRATE,
    OWN_USAGE,
    RECALL,
    STORE,
    Database,
    DatabaseError,
    Work,
)
from gateway.storage.follower import Follower
from gateway.storage.ledger import Ledger
from gateway.storage.schema import is_current, migrate
from gateway.telemetry.metrics import Metrics

T = TypeVar("T")

INTERVAL = 0.5
"""Seconds between two looks for changes, and between two writes of the ledger."""
PRUNE_INTERVAL = 60.0
START_TIMEOUT = 3.0
"""How long a start keeps trying, before the gateway serves without its database."""
CLOSE_TIMEOUT = 5.0

logger = logging.getLogger(__name__)


async def open_schema(database: Database) -> None:
    """A current schema is only read, so a locked or full database can still be opened."""
    if not await database.run(FOLLOW, is_current):
        await database.run(MIGRATE, migrate)


class Storage:
    def __init__(self, settings: DatabaseSettings, metrics: Metrics) -> None:
        self.keep_requests = settings.keep_requests
        self._database = Database(settings)
        self._follower = Follower(self._database)
        self.directory = self._follower.directory
        self.ledger = Ledger(self._database, metrics)
        self._metrics = metrics
        self._failing: set[str] = set()
        """Which of the two loops are failing."""
        self._has_schema = False
        self._prune_at = 0.0
        self._callers = WeakValueDictionary[str, asyncio.Lock]()
        self._loops: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Raises `SetupError` for a database that can never work. One that is only down is no obstacle."""
        deadline = time.monotonic() + START_TIMEOUT
        while not self.directory.is_loaded and time.monotonic() < deadline:
            try:
                await self._follow()
            except DatabaseError as error:
                await asyncio.sleep(INTERVAL / 2)
                if time.monotonic() >= deadline:
                    self._record("reading", error.reason)
        self._metrics.database_up(not self._failing)
        steps = {"reading": self._follow, "writing": self._write}
        self._loops = [asyncio.create_task(self._repeat(*each)) for each in steps.items()]

    async def read(self, work: Work, transaction: Callable[[Connection], T]) -> T:
        """It sees every request that this process has finished."""
        self._raise_if_failing("reading", "writing")
        await self.ledger.flush()
        return await self._database.run(work, transaction)

    async def read_own(self, client: str, transaction: Callable[[Connection], T]) -> T:
        """A caller's queries run one at a time, so that many of one caller hold up no other."""
        async with self._callers.setdefault(client, asyncio.Lock()):
            return await self.read(OWN_USAGE, transaction)

    async def change(self, transaction: Callable[[Connection], T]) -> T:
        """This process has applied it by the time that this returns."""
        # A revocation is worth trying while the ledger's larger writes fail.
        self._raise_if_failing("reading")
        try:
            return await self._follower.change(transaction)
        except DatabaseError as error:
            self._record("writing", error.reason)
            raise

    async def read_responses(self, transaction: Callable[[Connection], T]) -> T:
        self._raise_if_failing("reading")
        return await self._database.run(RECALL, transaction)

    async def write_responses(self, transaction: Callable[[Connection], None]) -> None:
        self._raise_if_failing("reading", "writing")
        await self._database.run(STORE, transaction)

    async def close(self) -> None:
        for loop in self._loops:
            loop.cancel()
        await asyncio.gather(*self._loops, return_exceptions=True)
        with contextlib.suppress(DatabaseError, SetupError, TimeoutError):
            async with asyncio.timeout(CLOSE_TIMEOUT):
                if self._loops and not self._has_schema:
                    await self._follow()
                await self.ledger.flush()
        self.ledger.abandon()
        self._database.close()

    def _raise_if_failing(self, *loops: str) -> None:
        """While one of these background loops fails, a request need not wait for its own timeout."""
        if not self._has_schema or not self._failing.isdisjoint(loops):
            raise DatabaseError("it is known to be unavailable")

    async def _repeat(self, name: str, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            await asyncio.sleep(INTERVAL)
            try:
                await step()
            except Exception as error:  # Whatever went wrong, the loop must go on.
                self._record(name, error.reason if isinstance(error, DatabaseError) else str(error))
            else:
                self._record(name, None)

    async def _follow(self) -> None:
        try:
            if not self._has_schema:
                await open_schema(self._database)
                self._has_schema = True
            await self._follower.catch_up()
        except DatabaseError:
            self.ledger.is_readable = False
            raise
        self.ledger.is_readable = True

    async def _write(self) -> None:
        if not self._has_schema:
            return
        if time.monotonic() >= self._prune_at:
            await self._prune()  # It goes first, because it may be what makes room in a full database.
        await self.ledger.flush(even_if_empty="writing" in self._failing)

    async def _prune(self) -> None:
        try:
            has_more_requests = await self.ledger.prune(self.keep_requests)
            has_more_responses = await self._database.run(LEDGER, responses.prune)
            if has_more_requests or has_more_responses:
                return
        except DatabaseError as error:
            logger.warning("Old rows of the database could not be deleted (%s).", error.reason)
        self._prune_at = time.monotonic() + min(PRUNE_INTERVAL, self.keep_requests)

    def _record(self, name: str, failure: str | None) -> None:
        was_up, address = not self._failing, self._database.address
        self._failing = self._failing - {name} if failure is None else self._failing | {name}
        if was_up and self._failing:
            message = (
                "The database %s is unavailable (%s). Known keys are served, and the ledger's rows wait."
            )
            logger.error(message, address, failure)
        elif not (was_up or self._failing):
            logger.warning("The database %s is back.", address)
        self._metrics.database_up(not self._failing)
