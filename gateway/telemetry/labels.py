"""Names as label values. Those that the configuration does not list are limited in number."""

from collections import defaultdict

from gateway.telemetry.record import Record
from gateway.telemetry.series_store import SeriesStore

MAX_NAMES = 64
"""For each configured model and operation, because a token route may succeed with a made-up name."""
MAX_CALLERS = 1000
"""Of the keys that were made at run time, and of teams."""
MAX_LENGTH = 200
UNKNOWN = "unknown"
OTHER = "other"

_ADMITTED = "admitted names"


class CallerLabels:
    """The first names to be used get their own series. The ledger has the usage of all."""

    def __init__(self, store: SeriesStore, kind: str) -> None:
        self._store, self._prefix = store, f"admitted {kind}"
        self._admitted = {key[1] for key in store if key[0] == self._prefix}

    def of(self, name: str) -> str:
        if name not in self._admitted:
            if len(self._admitted) >= MAX_CALLERS:
                return OTHER
            self._admitted.add(name)
            self._store[self._prefix, name][0] = 1
        return name


class ModelLabels:
    """A name gets its own series once a request with it is served. Until then it counts under its pattern."""

    def __init__(self, store: SeriesStore) -> None:
        # The names are stored with the counters, so that the limit holds when a worker is replaced.
        self._store = store
        self._admitted: dict[tuple[str, str], set[tuple[str, ...]]] = defaultdict(set)
        self._served: set[tuple[str, str, str]] = set()
        for key in store:
            if key[0] == _ADMITTED:
                self._admit(key[1], key[2], key[3:])

    def of(self, record: Record) -> tuple[str, str, str]:
        """The labels for the original, request and response model."""
        model = record.model
        if model is None:
            return UNKNOWN, UNKNOWN, UNKNOWN
        original = record.original_model or model
        request = record.request_model or original
        served = record.status < 400 or record.first_token is not None
        if served:
            names = original, request, record.response_model or request
            admitted = self._admitted[model, record.operation]
            if names in admitted:
                return names
            if len(admitted) < MAX_NAMES and all(len(n) <= MAX_LENGTH and n.isprintable() for n in names):
                self._admit(model, record.operation, names)
                return names
        # When the client used the configured name, the request model is from the configuration too.
        if original != model and (model, original, request) not in self._served:
            original = request = model
        return original, request, OTHER if served else UNKNOWN

    def _admit(self, model: str, operation: str, names: tuple[str, ...]) -> None:
        self._store[_ADMITTED, model, operation, *names][0] = 1
        self._admitted[model, operation].add(names)
        self._served.add((model, names[0], names[1]))
