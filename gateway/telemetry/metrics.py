"""Counting requests, tokens and backend health, for one worker or several."""

import asyncio
import os
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from operator import add
from pathlib import Path
from typing import Any

from prometheus_client.exposition import choose_encoder

from gateway.telemetry import families
from gateway.telemetry.exposition import GatewayCollector
from gateway.telemetry.families import TOTALS, Family
from gateway.telemetry.labels import UNKNOWN, CallerLabels, ModelLabels
from gateway.telemetry.record import CLIENT_LEFT, Record
from gateway.telemetry.series_store import Series, open_stores
from gateway.telemetry.summary import summarize

ANONYMOUS = "anonymous"

_TOKEN_OPERATIONS = ("tokenize", "detokenize")

# Internal series, which are not exposed under these names.
_HEALTH, _FORGOTTEN, _UP, _DOWN = "health", 0, 1, 2
_RELOAD_FAILED = "reload failed"
_DATABASE_DOWN = "database down"
_PID = "pid"
# Workers' values are added up, except for these, where the highest counts.
_HIGHEST = (_HEALTH, _RELOAD_FAILED, _DATABASE_DOWN, _PID, families.LOOP_LAG.name)


class Metrics:
    def __init__(self, shared_dir: Path | None = None) -> None:
        worker, self._counters, self._gauges = open_stores(shared_dir)
        self._model_labels = ModelLabels(self._counters)
        self._key_labels = CallerLabels(self._counters, "keys")
        self._team_labels = CallerLabels(self._counters, "teams")
        self._scrape_thread = ThreadPoolExecutor(1, "metrics")
        self._gauges[_PID, worker][0] = os.getpid()
        self.loop_lag(0)
        self.config_reloaded(True)

    def observe(self, record: Record) -> None:
        counters, usage, failed = self._counters, record.usage, record.status >= 400
        model, backend, status = record.model or "", record.backend or "", str(record.status)
        gen_ai = record.operation, record.provider or UNKNOWN, backend, *self._model_labels.of(record)
        key, counts = record.key or ANONYMOUS, usage.by_type() if usage else {}
        key = self._key_labels.of(key) if record.key_id else key
        team = record.team and self._team_labels.of(record.team)
        counters[families.REQUESTS.name, record.operation, model, backend, status][0] += 1
        self._sample(families.DURATION, (*gen_ai, status if failed else ""), record.ended - record.started)
        self._observe_generation(record, gen_ai, counts)

        totals = counters[TOTALS, model, backend]
        totals[0] += 1
        totals[1] += failed and record.status != CLIENT_LEFT
        if usage is not None and record.operation not in _TOKEN_OPERATIONS:
            totals[2] += usage.input or 0
            totals[3] += usage.output or 0
            for token_type, count in counts.items():
                counters[families.KEY_TOKENS.name, key, model, token_type][0] += count
                if team:
                    counters[families.TEAM_TOKENS.name, team, model, token_type][0] += count
                if usage.estimated:
                    counters[families.ESTIMATED_TOKENS.name, key, model, token_type][0] += count
        if record.cost is not None:
            totals[4] += record.cost
            counters[families.COST.name, key, model][0] += record.cost
            if team:
                counters[families.TEAM_COST.name, team, model][0] += record.cost
        elif record.is_unpriced:
            totals[5] += 1
            counters[families.UNPRICED.name, key, model][0] += 1
        if record.stream and record.first_token is not None:
            totals[6] += 1
            totals[7] += record.first_token - record.started
        if record.queue_wait is not None:
            self._sample(families.QUEUE_WAIT, (model, str(record.priority)), record.queue_wait)
        if (miss := record.cache_miss) is not None:
            counters[families.CACHE_MISS_TOKENS.name, model, key, miss.reason][0] += miss.lost

    def expect_usage(self, key: str | None, team: str | None, model: str, is_priced: bool) -> None:
        """Start these series at zero, because `increase()` misses the value that a series begins with."""
        owners = [(families.KEY_TOKENS, families.COST, key or ANONYMOUS)]
        if team is not None:
            owners.append((families.TEAM_TOKENS, families.TEAM_COST, self._team_labels.of(team)))
        for tokens, cost, owner in owners:
            for token_type in ("input", "output"):
                self._counters[tokens.name, owner, model, token_type][0] += 0
            if is_priced:
                self._counters[cost.name, owner, model][0] += 0

    def database_up(self, up: bool) -> None:
        self._gauges[_DATABASE_DOWN,][0] = not up

    def ledger_rows_dropped(self, count: int) -> None:
        self._counters[families.LEDGER_ROWS_DROPPED.name,][0] += count

    def repair(self, backend: str, name: str) -> None:
        self._counters[families.REPAIRS.name, backend, name][0] += 1

    def attempt(self, backend: str, outcome: str) -> None:
        self._counters[families.ATTEMPTS.name, backend, outcome][0] += 1

    def count_check(self, model: str, backend: str, matched: bool) -> None:
        # Both series exist from the first check, so that rate() sees the first mismatch.
        self._counters[families.COUNT_CHECKS.name, model, backend, "match"][0] += matched
        self._counters[families.COUNT_CHECKS.name, model, backend, "mismatch"][0] += not matched

    def guardrail_check(self, guardrail: str, side: str, result: str) -> None:
        for each in "passed", "rewritten", "blocked", "failed":
            self._counters[families.GUARDRAIL_CHECKS.name, guardrail, side, each][0] += each == result

    def spans_dropped(self, reason: str, count: int) -> None:
        self._counters[families.SPANS_DROPPED.name, reason][0] += count

    def in_flight(self, backend: str, change: int) -> None:
        self._gauges[families.IN_FLIGHT.name, backend][0] += change

    def queue_depth(self, model: str, priority: int, change: int) -> None:
        self._gauges[families.QUEUE_DEPTH.name, model, str(priority)][0] += change

    def backend_up(self, backend: str, up: bool) -> None:
        self._gauges[_HEALTH, backend][0] = _UP if up else _DOWN

    def forget_backend(self, backend: str) -> None:
        """Stop exposing its gauges, once its last call has ended. Its counters stay."""
        self._gauges[_HEALTH, backend][0] = _FORGOTTEN

    def config_reloaded(self, succeeded: bool) -> None:
        self._gauges[_RELOAD_FAILED,][0] = not succeeded

    def loop_lag(self, seconds: float) -> None:
        self._gauges[families.LOOP_LAG.name,][0] = seconds

    async def scrape(self, accept: str) -> tuple[bytes, str]:
        """The body and content type of /metrics for an Accept header, rendered off the event loop."""
        encode, content_type = choose_encoder(accept)
        body = self._scrape_thread.submit(lambda: encode(self._collector()))
        return await asyncio.wrap_future(body), content_type

    def summary(self) -> dict[str, Any]:
        """What the page shows. Any thread may call this."""
        return summarize(self._merge_workers())

    def close(self) -> None:
        self._scrape_thread.shutdown(wait=False)
        self._gauges.close()
        self._counters.close()

    def _observe_generation(self, record: Record, gen_ai: tuple[str, ...], counts: dict[str, int]) -> None:
        first_token, usage = record.first_token if record.stream else None, record.usage
        if first_token is not None:
            self._sample(families.FIRST_TOKEN, gen_ai, first_token - record.started)
        # Estimates would distort the histograms. A stream cut short is sampled, since it never has a report.
        cut_short = first_token is not None and record.status >= 400
        if usage is None or (usage.estimated and not cut_short):
            return
        for token_type, count in counts.items():
            self._sample(families.TOKEN_USAGE, (*gen_ai, token_type), count)
        if first_token is not None and not cut_short and usage.output and usage.output > 1:
            self._sample(families.PER_TOKEN, gen_ai, (record.ended - first_token) / (usage.output - 1))

    def _sample(self, histogram: Family, labels: tuple[str, ...], value: float) -> None:
        values = self._counters[histogram.name, *labels]
        values[bisect_left(histogram.bounds, value)] += 1
        values[-1] += value

    def _collector(self) -> GatewayCollector:
        series = self._merge_workers()
        pids = {key[1]: int(values[0]) for key, values in series.items() if key[0] == _PID}
        return GatewayCollector(series, pids)

    def _merge_workers(self) -> Series:
        series: Series = {}
        for key, values in chain(self._counters.read_all(), self._gauges.read_all()):
            merge = max if key[0] in _HIGHEST else add
            series[key] = list(map(merge, series[key], values)) if key in series else values
        for (name, *labels), values in list(series.items()):
            if name == _RELOAD_FAILED:
                series[families.RELOAD_SUCCESSFUL.name,] = [not values[0]]
            elif name == _DATABASE_DOWN:
                series[families.DATABASE_UP.name,] = [not values[0]]
            elif name == _HEALTH and values[0] != _FORGOTTEN:
                series[families.BACKEND_UP.name, *labels] = [values[0] == _UP]
                series.setdefault((families.IN_FLIGHT.name, *labels), [0])
            elif name == _HEALTH and not any(series.get((families.IN_FLIGHT.name, *labels), ())):
                series.pop((families.IN_FLIGHT.name, *labels), None)
        return series
