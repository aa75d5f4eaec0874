"""Model names as label values. Clients and backends choose them, so they are rationed."""

from typing import TypeAlias

from gateway.telemetry.cells import Table
from gateway.telemetry.record import Record

MAX_NAMES = 64
"""For each configured model or pattern, so that junk under one leaves room under the others."""
MAX_LENGTH = 200
UNKNOWN = "unknown"
OTHER = "other"

Names: TypeAlias = tuple[str, str, str]
"""The original, request and response model."""

_ADMITTED = "admitted names"


class ModelLabels:
    """A name earns its own series by being served. Until then it counts under its pattern."""

    def __init__(self, table: Table) -> None:
        # The table remembers them, so a restarted worker does not start a new ration.
        self._table = table
        self._admitted: dict[str, set[Names]] = {}
        self._served: set[Names] = set()
        for kind, *names in table.series:
            if kind == _ADMITTED:
                self._remember(names[0], (names[1], names[2], names[3]))

    def of(self, record: Record) -> Names:
        model = record.model
        if model is None:
            return UNKNOWN, UNKNOWN, UNKNOWN
        original = record.original_model or model
        request = record.request_model or original
        served = record.status < 400 or record.first_token is not None
        if served:
            names = original, request, record.response_model or request
            if names in self._admitted.get(model, ()) or self._admit(model, names):
                return names
        # Under an exact name, the configuration chose the request model too.
        if original != model and (model, original, request) not in self._served:
            original = request = model
        return original, request, OTHER if served else UNKNOWN

    def _admit(self, model: str, names: Names) -> bool:
        if len(self._admitted.get(model, ())) >= MAX_NAMES:
            return False
        if not all(len(name) <= MAX_LENGTH and name.isprintable() for name in names):
            return False
        self._table.cells((_ADMITTED, model, *names))
        self._remember(model, names)
        return True

    def _remember(self, model: str, names: Names) -> None:
        self._admitted.setdefault(model, set()).add(names)
        self._served.add((model, names[0], names[1]))
