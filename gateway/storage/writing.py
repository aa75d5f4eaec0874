"""Writes batches to the ledger's tables, exactly once.

Rows are sent as one JSON array, which the database splits. That takes a fraction of the CPU that binding each
value in Python does.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from functools import cache
from typing import Any

import msgspec
from sqlalchemy import (
    JSON,
    Column,
    ColumnElement,
    Connection,
    Insert,
    Select,
    Table,
    Text,
    bindparam,
    cast,
    func,
    select,
    true,
    type_coerce,
)
from sqlalchemy.dialects import postgresql, sqlite

from gateway.storage.batch import Batch, Totals
from gateway.storage.tables import SUMS, daily_team_usage, daily_usage, requests, writers

_ADVANCE_WRITER = writers.update().where(writers.c.name == bindparam("writer"))


def write(writer: str, batches: Sequence[Batch], connection: Connection) -> None:
    """Skips the batches that it finds written, so that a commit whose answer was lost can be repeated."""
    dialect = connection.dialect.name
    # This locks the writer's row, and so waits for an earlier try that is still under way.
    written = connection.scalar(_lock_writer(dialect), {"name": writer, "batch": 0, "time": time.time()})
    if not (batches := [batch for batch in batches if batch.number > written]):
        return
    connection.execute(_ADVANCE_WRITER, {"writer": writer, "batch": batches[-1].number})
    rows = b",".join([row for batch in batches for row in batch.rows])
    connection.execute(_insert_requests(dialect), {"rows": f"[{rows.decode()}]"})
    for table in daily_usage, daily_team_usage:
        connection.execute(_add_totals(dialect, table), {"rows": _totals(table, batches)})


def _totals(table: Table, batches: Sequence[Batch]) -> str:
    kept = [daily_usage.c.keys().index(column.name) for column in table.primary_key]
    totals = Totals()
    for batch in batches:
        for groups, sums in batch.totals.items():
            merged = totals.get(key := tuple([groups[index] for index in kept]))
            totals[key] = sums if merged is None else [a + b for a, b in zip(merged, sums, strict=True)]
    # Every writer takes its row locks in this order, so none can deadlock.
    return msgspec.json.encode([(*groups, *sums) for groups, sums in sorted(totals.items())]).decode()


@cache
def _lock_writer(dialect: str) -> Insert:
    insert = _insert(dialect, writers)
    upsert = insert.on_conflict_do_update(index_elements=["name"], set_={"time": insert.excluded.time})
    return upsert.returning(writers.c.batch)


@cache
def _insert_requests(dialect: str) -> Insert:
    row = _each_row(dialect)
    searchable = {column.name: column for column in requests.c if column.name not in ("id", "fields")}
    query = _fields(row, searchable).add_columns(cast(row, Text))
    return requests.insert().from_select([*searchable, "fields"], query)


@cache
def _add_totals(dialect: str, table: Table) -> Insert:
    # SQLite needs a WHERE to tell ON CONFLICT from a join's ON.
    query = _fields(_each_row(dialect), dict(enumerate(table.c))).where(true())
    insert = _insert(dialect, table).from_select(list(table.c), query)
    added = {name: table.c[name] + insert.excluded[name] for name in SUMS}
    return insert.on_conflict_do_update(index_elements=table.primary_key, set_=added)


def _each_row(dialect: str) -> ColumnElement[Any]:
    rows = bindparam("rows", type_=Text)
    if dialect == "sqlite":
        return func.json_each(rows).table_valued("value").c.value
    return func.jsonb_array_elements(cast(rows, postgresql.JSONB)).table_valued("value").c.value


def _fields(row: ColumnElement[Any], columns: dict[Any, Column[Any]]) -> Select[Any]:
    """`columns` are given by the name or the index that their values have in a row."""
    return select(*(cast(type_coerce(row, JSON)[at].as_string(), each.type) for at, each in columns.items()))


def _insert(dialect: str, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
