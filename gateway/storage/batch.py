"""Requests that are written to the ledger together, and their daily totals."""

from __future__ import annotations

import time

import msgspec

from gateway.config.access_checks import SIGNED_IN
from gateway.core.periods import periods
from gateway.core.text import for_storage
from gateway.core.usage import MAX_COST, MAX_TOKENS_USED
from gateway.storage.tables import SUMS
from gateway.telemetry.access_log import log_entry
from gateway.telemetry.record import Record

_encode = msgspec.json.Encoder().encode
Totals = dict[tuple[str, ...], list[float]]
"""The values of `SUMS`, by the primary key of `daily_usage`."""
_TOTAL_SIZE = 400
"""About the bytes that one daily total takes in memory."""


class Batch:
    def __init__(self, number: int) -> None:
        self.number = number
        self.size = 0
        self.rows: list[bytes] = []
        self.totals: Totals = {}

    def add(self, record: Record, trace_id: str | None) -> int:
        """Returns how much it has grown."""
        now, size = time.time(), self.size
        entry = log_entry(record, trace_id, now)
        if record.original_model not in (None, record.model):
            entry.model = for_storage(record.original_model or "")
        entry.tried, entry.key_id = record.tried, record.key_id
        self.rows.append(row := _encode(entry))
        self.size += len(row)

        # Totals are kept for good, so a name that a client made up gets one only if a backend served it.
        usage = record.usage if record.tokenized is None else None
        model = entry.model if usage else record.model
        user = record.user if usage or record.key == SIGNED_IN else None
        day, team, key = periods(now)["day"], record.team or "", record.key or ""
        groups = (day, team, key, user or "", model or "", record.backend or "", record.key_id)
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
