"""The usage ledger's writer. Rows wait in memory, and are written in numbered batches."""

from __future__ import annotations

import asyncio
import logging
import secrets
import time
from collections import defaultdict, deque
from functools import partial

from sqlalchemy import Connection, Table, func, select

from gateway.auth.quota import Kind, usage_id
from gateway.core.periods import DAY, first_day, periods
from gateway.limits.spending import Spending
from gateway.storage.batch import Batch
from gateway.storage.database import LEDGER, SPENDING, Database, DatabaseError
from gateway.storage.tables import daily_team_usage, daily_usage, requests, writers
from gateway.storage.writing import write
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.record import Record

MAX_BUFFER = 64 * 2**20
"""Bytes of rows that may wait, which is about 200,000 of them."""
MAX_ROWS_AT_ONCE = 5000
KEEP_WRITERS = 7 * DAY

logger = logging.getLogger(__name__)


class Ledger:
    def __init__(self, database: Database, metrics: Metrics) -> None:
        self.writer = secrets.token_hex(8)
        self.batch_number, self.last_written = 1, 0
        self.is_readable = False
        """Whether the database is migrated, and answers."""
        self._database = database
        self._metrics = metrics
        self._open = Batch(self.batch_number)
        self._waiting: deque[Batch] = deque()
        self._size = self._dropped = 0
        self._flushing = asyncio.Lock()
        metrics.ledger_rows_dropped(0)

    def add(self, record: Record, trace_id: str | None) -> None:
        # Anyone can cause a refusal, so those may not take the room of rows that cost money.
        if self._size >= (MAX_BUFFER // 2 if record.usage is None else MAX_BUFFER):
            if not self._dropped:
                logger.error("The ledger's buffer is full. Rows are dropped until the database is back.")
            self._dropped += 1
            self._metrics.ledger_rows_dropped(1)
            return
        self._size += self._open.add(record, trace_id)
        if len(self._open.rows) >= MAX_ROWS_AT_ONCE:
            self._seal()

    async def flush(self, even_if_empty: bool = False) -> None:
        """Write every row that has been added. Raises `DatabaseError`, and then they go on waiting."""
        async with self._flushing:
            self._seal()
            last = self.batch_number - 1
            if even_if_empty and not self._waiting:
                await self._database.run(LEDGER, partial(write, self.writer, []))
            while self._waiting and self._waiting[0].number <= last:
                await self._database.run(LEDGER, partial(write, self.writer, batches := self._oldest()))
                for _ in batches:
                    self._size -= self._waiting.popleft().size
                self.last_written = batches[-1].number
        self._log_dropped()

    def abandon(self) -> None:
        """Give up on the rows that still wait, because the process is stopping."""
        self._seal()
        lost = sum(len(batch.rows) for batch in self._waiting)
        self._waiting.clear()
        self._dropped += lost
        self._metrics.ledger_rows_dropped(lost)
        self._log_dropped()

    async def prune(self, keep: float) -> bool:
        """Delete some of the rows that are older than `keep` seconds. Returns whether more may be left."""
        return await self._database.run(LEDGER, partial(_prune, time.time() - keep)) == MAX_ROWS_AT_ONCE

    async def spending(self) -> Spending:
        if not self.is_readable:
            raise DatabaseError("it has not answered")
        return await self._database.run(SPENDING, _spending)

    def _seal(self) -> None:
        if self._open.rows:
            self._waiting.append(self._open)
            self.batch_number += 1
            self._open = Batch(self.batch_number)

    def _oldest(self) -> list[Batch]:
        batches, rows = list[Batch](), 0
        for batch in self._waiting:
            if (rows := rows + len(batch.rows)) > MAX_ROWS_AT_ONCE and batches:
                break
            batches.append(batch)
        return batches

    def _log_dropped(self) -> None:
        if self._dropped:
            logger.error("The ledger dropped %d rows while the database was unavailable.", self._dropped)
            self._dropped = 0


def _prune(before: float, connection: Connection) -> int:
    connection.execute(writers.delete().where(writers.c.time < time.time() - KEEP_WRITERS))
    old = (
        select(requests.c.id)
        .where(requests.c.time < before)
        .order_by(requests.c.time)
        .limit(MAX_ROWS_AT_ONCE)
    )
    return connection.execute(
        requests.delete().where(requests.c.id.in_(old.with_for_update(skip_locked=True)))
    ).rowcount


def _spending(connection: Connection) -> Spending:
    now, spent = time.time(), defaultdict[str, dict[str, float]](dict)
    starts = {name: first_day(per, now).isoformat() for per, name in periods(now).items()}
    tables: dict[Kind, Table] = {"key": daily_usage, "team": daily_team_usage}
    for kind, table in tables.items():
        sums = (func.sum(table.c.cost_usd).filter(table.c.day >= start) for start in starts.values())
        query = select(table.c[kind], *sums).where(table.c.day >= min(starts.values()), table.c.cost_usd > 0)
        for name, *amounts in connection.execute(query.where(table.c[kind] != "").group_by(table.c[kind])):
            spent[usage_id(kind, name)] = {
                period: usd for period, usd in zip(starts, amounts, strict=True) if usd
            }
    written = {row.name: row.batch for row in connection.execute(select(writers))}
    return Spending(spent, written)
