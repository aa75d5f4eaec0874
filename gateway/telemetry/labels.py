"""Model names as label values. Clients and backends choose them, so they are rationed."""

from typing import TypeAlias

from gateway.telemetry.record import Record
from gateway.telemetry.series_store import Table

MAX_NAMES = 64
"""For each configured model and operation: a count may succeed under a name that no backend serves."""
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
        self._admitted: dict[tuple[str, str], set[Names]] = {}
        self._served: set[Names] = set()
        for kind, *names in table.series:
            if kind == _ADMITTED:
                self._remember((names[0], names[1]), (names[2], names[3], names[4]))

    def of(self, record: Record) -> Names:
        model = record.model
        if model is None:
            return UNKNOWN, UNKNOWN, UNKNOWN
        original = record.original_model or model
        request = record.request_model or original
        served = record.status < 400 or record.first_token is not None
        if served:
            names = original, request, record.response_model or request
            ration = model, record.operation
            if names in self._admitted.get(ration, ()) or self._admit(ration, names):
                return names
        # Under an exact name, the configuration chose the request model too.
        if original != model and (model, original, request) not in self._served:
            original = request = model
        return original, request, OTHER if served else UNKNOWN

    def _admit(self, ration: tuple[str, str], names: Names) -> bool:
        if len(self._admitted.get(ration, ())) >= MAX_NAMES:
            return False
        if not all(len(name) <= MAX_LENGTH and name.isprintable() for name in names):
            return False
        self._table.cells((_ADMITTED, *ration, *names))
        self._remember(ration, names)
        return True

    def _remember(self, ration: tuple[str, str], names: Names) -> None:
        self._admitted.setdefault(ration, set()).add(names)
        self._served.add((ration[0], names[0], names[1]))
