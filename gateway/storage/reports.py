"""Reading the ledger: totals by any groups, and single requests."""

from __future__ import annotations

import csv
import io
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from functools import reduce
from operator import add
from typing import Any, Literal, TypeAlias

import msgspec
from sqlalchemy import Connection, Select, func, select, tuple_

from gateway.config import values
from gateway.config.errors import suggestion
from gateway.core.errors import invalid_request
from gateway.core.periods import date_of, timestamp
from gateway.storage.tables import GROUPS, HAS_FAILED, SUMS, daily_team_usage, daily_usage, requests
from gateway.telemetry.access_log import LogEntry

Json: TypeAlias = dict[str, Any]
Measure: TypeAlias = Literal["cost", "tokens", "requests"]

MAX_TOTALS = 200_000
DEFAULT_GROUPS = "team,model"
REQUEST_FILTERS = ("request_id", "key", "team", "user", "model", "status")
MEASURES: dict[Measure, tuple[str, ...]] = {
    "cost": ("cost_usd",),
    "tokens": ("input_tokens", "output_tokens"),
    "requests": ("requests",),
}

_SHOWN = [name for name in LogEntry.__struct_fields__ if name != "key_id"]
_FORMULA_STARTS = tuple("=+-@＝＋－＠")


@dataclass
class UsageQuery:
    first: date
    last: date
    groups: list[str]
    filters: dict[str, str] = field(default_factory=dict)
    """The value that each of these groups must have."""

    @classmethod
    def parse(cls, first: str | None, last: str | None, by: str | None) -> UsageQuery:
        """Without a first day, it starts with the month of the last. Without a last, it ends today."""
        groups = list(dict.fromkeys((DEFAULT_GROUPS if by is None else by).lower().replace(",", " ").split()))
        if unknown := min(set(groups) - set(GROUPS), default=None):
            raise invalid_request(f"by: {unknown[:40]!r} is not valid{suggestion(unknown, GROUPS)}", "by")
        end = _day("to", last) if last else date_of(time.time())
        start = _day("from", first) if first else end.replace(day=1)
        if last and start > end:
            raise invalid_request("from: is later than to.", "from")
        return cls(start, end, groups)

    def run(self, connection: Connection) -> list[Json]:
        query = self._select().order_by(*self.groups)
        if len(rows := connection.execute(query.limit(MAX_TOTALS + 1)).all()) > MAX_TOTALS:
            raise invalid_request(
                f"The report has over {MAX_TOTALS} rows. Choose fewer days or groups.", "by"
            )
        return [self._described(row) for row in rows]

    def largest(self, measure: Measure, limit: int, connection: Connection) -> tuple[list[Json], int]:
        """The rows that have the most of `measure`, and how many rows there are in all."""
        totals = self._select().subquery()
        size = reduce(add, (totals.c[name] for name in MEASURES[measure]))
        order = (size.desc(), totals.c.requests.desc(), *(totals.c[name] for name in self.groups))
        rows = connection.execute(select(totals, func.count().over()).order_by(*order).limit(limit)).all()
        return [self._described(row[:-1]) for row in rows], rows[0][-1] if rows else 0

    @property
    def columns(self) -> list[str]:
        return [*self.groups, *SUMS]

    def _select(self) -> Select[*tuple[Any, ...]]:
        is_coarse = all(name in daily_team_usage.c for name in (*self.groups, *self.filters))
        table = daily_team_usage if is_coarse else daily_usage
        groups = [table.c[name] for name in self.groups]
        return (
            select(*groups, *(func.coalesce(func.sum(table.c[name]), 0).label(name) for name in SUMS))
            .where(table.c.day.between(self.first.isoformat(), self.last.isoformat()))
            .where(*(table.c[name] == value for name, value in self.filters.items()))
            .group_by(*groups)
        )

    def _described(self, row: Sequence[Any]) -> Json:
        return {name: _reported(name, value) for name, value in zip(self.columns, row, strict=True)}


def to_csv(columns: Sequence[str], rows: Sequence[Json]) -> str:
    """Text is always quoted, so that a spreadsheet which splits at semicolons cannot find a formula in it."""
    text = io.StringIO()
    csv.writer(text).writerow(columns)
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(
        [_cell(row[name]) for name in columns] for row in rows
    )
    return text.getvalue()


def requests_page(
    filters: Mapping[str, str | int],
    only_failed: bool,
    before: tuple[float, int] | None,
    limit: int,
    connection: Connection,
) -> Json:
    """Newest first. `before` is the time and id of the last row of the page before."""
    columns = requests.c
    query = select(columns.time, columns.id, columns.fields).order_by(columns.time.desc(), columns.id.desc())
    query = query.where(*(columns[name] == value for name, value in filters.items()))
    # SQLite uses a partial index only for a query that repeats its condition.
    if only_failed or int(filters.get("status", 0)) >= 400:
        query = query.where(HAS_FAILED)
    if before is not None:
        query = query.where(tuple_(columns.time, columns.id) < before)
    rows = connection.execute(query.limit(limit + 1)).all()
    data = [_described(row.time, msgspec.json.decode(row.fields)) for row in rows[:limit]]
    return {
        "data": data,
        "next": f"{rows[limit - 1].time!r}_{rows[limit - 1].id}" if len(rows) > limit else None,
    }


def _described(time: float, fields: Json) -> Json:
    return {name: fields.get(name) for name in _SHOWN} | {"time": timestamp(time)}


def _day(name: str, text: str) -> date:
    try:
        return values.moment(text).date()
    except ValueError:
        raise invalid_request(
            f"{name}: must be a date with the year first, such as 2027-03-31.", name
        ) from None


def _reported(name: str, value: Any) -> Any:
    if name in GROUPS:
        return value or None
    return round(float(value), 9) if name == "cost_usd" else int(value)


def _cell(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS) else value
