"""Requests that are written to the ledger together, and their daily totals."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import (
    JSON,
    Column,
    ColumnElement,
    Connection,
    Select,
    Table,
    Text,
    bindparam,
    cast,
    func,
    insert,
    select,
    true,
    type_coerce,
)
from sqlalchemy.dialects import postgresql, sqlite

from gateway.config.access_checks import SIGNED_IN
from gateway.core.patterns import is_pattern
from gateway.core.periods import periods
from gateway.core.text import for_storage
from gateway.core.usage import MAX_COST, MAX_TOKENS_USED
from gateway.storage.tables import SUMS, daily_team_usage, daily_usage, requests, writers
from gateway.telemetry.access_log import log_fields
from gateway.telemetry.record import Record

_encode = msgspec.json.Encoder().encode
_Totals = dict[tuple[str, ...], list[float]]
_TOTAL_SIZE = 400
"""About the bytes that one daily total takes in memory."""


class Batch:
    def __init__(self, number: int) -> None:
        self.number = number
        self.size = 0
        self.rows: list[bytes] = []
        self.totals: _Totals = {}

    def add(self, record: Record, trace_id: str | None) -> int:
        """Returns how much it has grown."""
        now, fields, size = time.time(), log_fields(record, trace_id), self.size
        if record.original_model is not None:
            fields["model"] = for_storage(record.original_model)
        fields["time"], fields["key_id"], fields["tried"] = now, record.key_id, record.tried
        self.rows.append(row := _encode(fields))
        self.size += len(row)

        # Totals are kept for good, so a name that a client made up gets one only if a backend served it.
        usage = record.usage if record.tokenized is None else None
        model = fields["model"] if usage and is_pattern(record.model or "") else record.model
        user = record.user if usage or record.key == SIGNED_IN else None
        named = (record.team, record.key, user, model, record.backend, record.key_id)
        groups = (periods(now)["day"], *[name or "" for name in named])
        if (sums := self.totals.get(groups)) is None:
            sums = self.totals[groups] = [0] * len(SUMS)
            self.size += _TOTAL_SIZE
        sums[0] += 1
        if usage is not None:
            sums[1] += min(usage.input or 0, MAX_TOKENS_USED)
            sums[2] += min(usage.cached_input or 0, MAX_TOKENS_USED)
            sums[3] += min(usage.output or 0, MAX_TOKENS_USED)
            sums[4] += min(record.cost or 0, MAX_COST)
            sums[5] += usage.estimated
            sums[6] += record.cost is None
        return self.size - size


def write(writer: str, batches: Sequence[Batch], connection: Connection) -> None:
    """Skips the batches that it finds written, so that a commit whose answer was lost can be repeated."""
    # This locks the writer's row, and so waits for an earlier try that is still under way.
    mine = _upsert(connection, writers).values(name=writer, batch=0, time=time.time())
    mine = mine.on_conflict_do_update(index_elements=["name"], set_={"time": mine.excluded.time})
    written = connection.execute(mine.returning(writers.c.batch)).scalar_one()
    if not (batches := [batch for batch in batches if batch.number > written]):
        return
    connection.execute(writers.update().where(writers.c.name == writer).values(batch=batches[-1].number))

    searchable = [column for column in requests.c if column.name not in ("id", "fields")]
    query = _unpacked(connection, {column.name: column for column in searchable}, with_whole=True)
    rows = b",".join(row for batch in batches for row in batch.rows)
    connection.execute(
        insert(requests).from_select([*searchable, requests.c.fields], query), {"rows": f"[{rows.decode()}]"}
    )
    for table in daily_usage, daily_team_usage:
        _add_totals(connection, table, batches)


def _add_totals(connection: Connection, table: Table, batches: Sequence[Batch]) -> None:
    kept = [daily_usage.c.keys().index(column.name) for column in table.primary_key]
    totals = _Totals()
    for batch in batches:
        for groups, sums in batch.totals.items():
            merged = totals.get(key := tuple(groups[index] for index in kept))
            totals[key] = sums if merged is None else [a + b for a, b in zip(merged, sums, strict=True)]
    statement = _upsert(connection, table).from_select(
        list(table.c), _unpacked(connection, dict(enumerate(table.c)))
    )
    added = {name: table.c[name] + statement.excluded[name] for name in SUMS}
    # Every writer takes its row locks in this order, so none can deadlock.
    rows = _encode([(*groups, *sums) for groups, sums in sorted(totals.items())])
    connection.execute(
        statement.on_conflict_do_update(index_elements=table.primary_key, set_=added), {"rows": rows.decode()}
    )


def _unpacked(
    connection: Connection, columns: dict[Any, Column[Any]], with_whole: bool = False
) -> Select[Any]:
    """Selects columns, by their field or index, from the JSON array in the parameter `rows`.

    The database splits the array, which takes a fraction of the CPU that binding each value in Python does.
    """
    rows: ColumnElement[Any] = bindparam("rows", type_=Text)
    if connection.dialect.name == "sqlite":
        row = func.json_each(rows).table_valued("value").c.value
    else:
        row = func.jsonb_array_elements(cast(rows, postgresql.JSONB)).table_valued("value").c.value
    values = [
        cast(type_coerce(row, JSON)[field].as_string(), column.type) for field, column in columns.items()
    ]
    if with_whole:
        values.append(cast(row, Text))
    return select(*values).where(true())  # SQLite needs a WHERE to tell ON CONFLICT from a join's ON.


def _upsert(connection: Connection, table: Table) -> sqlite.Insert | postgresql.Insert:
    return sqlite.insert(table) if connection.dialect.name == "sqlite" else postgresql.insert(table)
