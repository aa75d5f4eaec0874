"""The totals since the start that the page shows, taken from the series of all workers."""

from collections import Counter, defaultdict
from typing import Any

from gateway.telemetry import families
from gateway.telemetry.families import TOTAL_FIELDS, TOTALS
from gateway.telemetry.series_store import Series

_FRACTIONAL = ("cost_usd", "first_token_seconds")


def summarize(series: Series) -> dict[str, Any]:
    """`all` includes the requests that were refused before they had a model or a backend."""
    zeros: dict[str, Any] = dict.fromkeys(TOTAL_FIELDS, 0)
    overall = zeros.copy()
    models: dict[str, dict[str, Any]] = defaultdict(lambda: zeros | {"queued": 0, "count_checks": {}})
    backends: dict[str, dict[str, Any]] = defaultdict(lambda: zeros | {"in_flight": 0, "up": None})
    guardrails: dict[str, Counter[str]] = defaultdict(Counter)
    for (name, *labels), values in series.items():
        if name == TOTALS:
            for totals in overall, models[labels[0]], backends[labels[1]]:
                for field, value in zip(TOTAL_FIELDS, values, strict=True):
                    totals[field] += value if field in _FRACTIONAL else int(value)
        elif name == families.QUEUE_DEPTH.name:
            models[labels[0]]["queued"] += int(values[0])
        elif name == families.COUNT_CHECKS.name:
            model, backend, result = labels
            models[model]["count_checks"].setdefault(backend, {})[result] = int(values[0])
        elif name == families.GUARDRAIL_CHECKS.name:
            guardrail, _side, result = labels
            guardrails[guardrail][result] += int(values[0])
        elif name == families.IN_FLIGHT.name:
            backends[labels[0]]["in_flight"] = int(values[0])
        elif name == families.BACKEND_UP.name:
            backends[labels[0]]["up"] = bool(values[0])
    unmatched = models.pop("", zeros)["requests"]
    backends.pop("", None)

    def flag(family: families.Family) -> bool | None:
        return bool(series[family.name,][0]) if (family.name,) in series else None

    return {
        "all": overall | {"without_model": unmatched},
        "models": dict(models),
        "backends": dict(backends),
        "guardrails": {name: dict(results) for name, results in guardrails.items()},
        "last_reload_successful": flag(families.RELOAD_SUCCESSFUL),
        "database_up": flag(families.DATABASE_UP),
        "ledger_rows_dropped": int(series.get((families.LEDGER_ROWS_DROPPED.name,), [0])[0]),
    }
