"""Counting requests, tokens and backend health, for one worker or several."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence
from operator import add
from pathlib import Path
from typing import Any

from gateway.core.usage import Usage
from gateway.telemetry import families
from gateway.telemetry.families import CONTENT_TYPE, Family
from gateway.telemetry.labels import UNKNOWN, ModelLabels, Names
from gateway.telemetry.record import CLIENT_LEFT, Record
from gateway.telemetry.series_store import Cells, Key, Table, open_counters, open_gauges

__all__ = ["CONTENT_TYPE", "Metrics"]

ANONYMOUS = "anonymous"

_CONSUMING = frozenset({"chat", "text_completion", "embeddings"})
_MAX_CACHED = 4096

# Series that Prometheus never sees as they are.
_TOTALS, _TOTAL_FIELDS = "totals", ("requests", "errors", "input_tokens", "output_tokens", "cost_usd")
_BACKEND = "backend"
_RELOAD_FAILED = "reload failed"
_OPEN_CALLS, _DOWN, _LISTED = range(3)


class Metrics:
    CONTENT_TYPE = CONTENT_TYPE

    def __init__(self, shared_dir: Path | None = None) -> None:
        self._counters = open_counters(shared_dir)
        self._gauges = open_gauges(shared_dir)
        self._names = ModelLabels(self._counters)
        self._meters: dict[tuple[object, ...], _Meter] = {}
        self._lag = self._gauges.cells((families.LOOP_LAG.name,))

    def observe(self, record: Record) -> None:
        names = self._names.of(record)
        kind = record.operation, record.model, record.backend, record.provider, record.key, record.status
        meter = self._meters.get((kind, names))
        if meter is None:
            if len(self._meters) >= _MAX_CACHED:
                self._meters.clear()
            meter = self._meters[kind, names] = _Meter(self._counters, record, names)
        meter.observe(record)

    def attempt(self, backend: str, outcome: str) -> None:
        self._counters.cells((families.ATTEMPTS.name, backend, outcome))[0] += 1

    def count_check(self, model: str, backend: str, matched: bool) -> None:
        # Both series exist from the first check, so that rate() sees the first mismatch.
        name = families.COUNT_CHECKS.name
        self._counters.cells((name, model, backend, "match"))[0] += matched
        self._counters.cells((name, model, backend, "mismatch"))[0] += not matched

    def in_flight(self, backend: str, change: int) -> None:
        self._backend(backend)[_OPEN_CALLS] += change

    def backend_up(self, backend: str, up: bool) -> None:
        cells = self._backend(backend)
        cells[_DOWN], cells[_LISTED] = not up, True

    def forget_backend(self, backend: str) -> None:
        """Its gauges go, once its last call has ended. Its counters stay."""
        cells = self._backend(backend)
        cells[_DOWN] = cells[_LISTED] = False

    def spans_dropped(self, reason: str, count: int) -> None:
        self._counters.cells((families.SPANS_DROPPED.name, reason))[0] += count

    def config_reloaded(self, succeeded: bool) -> None:
        self._gauges.cells((_RELOAD_FAILED,))[0] = not succeeded

    def loop_lag(self, seconds: float) -> None:
        self._lag[0] = seconds

    def render(self) -> bytes:
        return families.exposition(self._sum_counters() | self._merge_gauges())

    def summary(self) -> dict[str, Any]:
        """Totals since the start, under `models` (as configured) and `backends`."""
        models: dict[str, dict[str, Any]] = defaultdict(lambda: dict.fromkeys(_TOTAL_FIELDS, 0))
        backends: dict[str, dict[str, Any]] = defaultdict(
            lambda: dict.fromkeys(_TOTAL_FIELDS, 0) | {"in_flight": 0, "up": None}
        )
        for (name, *labels), values in self._sum_counters().items():
            if name == _TOTALS:
                for totals in models[labels[0]], backends[labels[1]]:
                    for field, value in zip(_TOTAL_FIELDS, values, strict=True):
                        totals[field] += value if field == "cost_usd" else int(value)
        for (name, *labels), (value,) in self._merge_gauges().items():
            if name == families.IN_FLIGHT.name:
                backends[labels[0]]["in_flight"] = int(value)
            elif name == families.BACKEND_UP.name:
                backends[labels[0]]["up"] = bool(value)
        models.pop("", None)
        backends.pop("", None)
        return {"models": dict(models), "backends": dict(backends)}

    def close(self) -> None:
        self._counters.close()
        self._gauges.close()

    def _backend(self, backend: str) -> Cells:
        return self._gauges.cells((_BACKEND, backend), 3)

    def _sum_counters(self) -> dict[Key, Sequence[float]]:
        sums: dict[Key, Sequence[float]] = {}
        for key, values in self._counters.rows():
            sums[key] = list(map(add, sums[key], values)) if key in sums else values
        return sums

    def _merge_gauges(self) -> dict[Key, Sequence[float]]:
        """Calls add up over the workers. For health and lag, the worst of them counts."""
        workers = defaultdict(list)
        for key, values in self._gauges.rows():
            workers[key].append(values)
        merged: dict[Key, Sequence[float]] = {}
        for key, rows in workers.items():
            if key[0] != _BACKEND:
                merged[key] = [max(row[0] for row in rows)]
                continue
            calls, down, listed = map(sum, zip(*rows, strict=True))
            if listed or calls:
                merged[families.IN_FLIGHT.name, key[1]] = [calls]
            if listed:
                merged[families.BACKEND_UP.name, key[1]] = [0.0 if down else 1.0]
        return merged


class _Meter:
    """The series that one kind of request adds to, looked up once."""

    def __init__(self, table: Table, record: Record, names: Names) -> None:
        model, backend, status = record.model or "", record.backend or "", str(record.status)
        self._table = table
        self._gen_ai = record.operation, record.provider or UNKNOWN, backend, *names
        self._payer = record.key or ANONYMOUS, model
        self._consumes = record.operation in _CONSUMING
        self._failed = record.status >= 400 and record.status != CLIENT_LEFT
        self._requests = self._cells(families.REQUESTS, record.operation, model, backend, status)
        self._duration = self._cells(families.DURATION, *self._gen_ai, status if record.status >= 400 else "")
        self._totals = table.cells((_TOTALS, model, backend), len(_TOTAL_FIELDS))
        # The rest are made on first use, because a series of zeros would claim something unknown.
        self._tokens: dict[str, tuple[Cells, Cells | None]] = {}

    def observe(self, record: Record) -> None:
        self._requests[0] += 1
        self._totals[0] += 1
        if self._failed:
            self._totals[1] += 1
        _sample(self._duration, families.DURATION, record.ended - record.started)
        if record.usage is not None:
            self._count_tokens(record.usage)
        if record.cost is not None:
            self._cells(families.COST, *self._payer)[0] += record.cost
            self._totals[4] += record.cost
        if record.stream and record.first_token is not None:
            self._time_stream(record, record.first_token)

    def _count_tokens(self, usage: Usage) -> None:
        for kind, count in usage.by_type().items():
            histogram, by_key = self._tokens.get(kind) or self._token_cells(kind)
            _sample(histogram, families.TOKEN_USAGE, count)
            if by_key is not None:
                by_key[0] += count
        if self._consumes:
            self._totals[2] += usage.input or 0
            self._totals[3] += usage.output or 0

    def _time_stream(self, record: Record, first_token: float) -> None:
        first, per_token = families.FIRST_TOKEN, families.PER_TOKEN
        _sample(self._cells(first, *self._gen_ai), first, first_token - record.started)
        output = record.usage and record.usage.output
        if output and output > 1 and record.status < 400:
            pace = (record.ended - first_token) / (output - 1)
            _sample(self._cells(per_token, *self._gen_ai), per_token, pace)

    def _token_cells(self, kind: str) -> tuple[Cells, Cells | None]:
        by_key = self._cells(families.KEY_TOKENS, *self._payer, kind) if self._consumes else None
        self._tokens[kind] = self._cells(families.TOKEN_USAGE, *self._gen_ai, kind), by_key
        return self._tokens[kind]

    def _cells(self, family: Family, *labels: str) -> Cells:
        return self._table.cells((family.name, *labels), family.size)


def _sample(cells: Cells, family: Family, value: float) -> None:
    cells[bisect_left(family.bounds, value)] += 1
    cells[-1] += value
