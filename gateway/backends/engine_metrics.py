"""An engine's load, read from its Prometheus metrics."""

import math
import re
from collections import defaultdict
from collections.abc import ValuesView
from functools import cache
from statistics import fmean
from typing import NamedTuple

from msgspec import Struct
from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from gateway.core.errors import bad_backend_response

MAX_METRICS = 8 * 2**20
_MAX_SAMPLES = 1024


class MetricNames(NamedTuple):
    prefix: str
    running: str
    waiting: str
    kv_usage: str | None = None
    cache_size: str | None = None


class EngineLoad(Struct):
    running: int
    waiting: int
    kv_usage: float | None = None
    """The share of the KV cache that running requests hold."""
    cache_tokens: int | None = None
    ranks: int = 1
    """Its data-parallel ranks, each of which has its own batch."""


def read_load(text: bytes, names: MetricNames) -> EngineLoad:
    """Ranks are added up. Within one, several series describe the same batch, so the highest counts."""
    # Only the few lines that matter are parsed, because the library would take milliseconds for all.
    lines = b"".join(_lines_of(names).findall(b"\n" + text)[:_MAX_SAMPLES])
    by_rank: dict[str | None, dict[str, float]] = defaultdict(dict)
    try:
        for family in text_string_to_metric_families(lines.decode()):
            for sample in family.samples:
                name, value = sample.name.partition(":")[2], _value(sample)
                rank = sample.labels.get("engine") or sample.labels.get("dp_rank") or ""
                if math.isfinite(value) and value >= 0:
                    by_rank[name][rank] = max(value, by_rank[name].get(rank, 0))
    except (ValueError, IndexError, OverflowError):
        raise bad_backend_response("its metrics are malformed") from None
    running, waiting, usage, size = (by_rank[name].values() for name in names[1:])
    if not (running and waiting):
        raise bad_backend_response(f"its metrics lack {names.prefix}:{names.running} or {names.waiting}")
    kv_usage = fmean(min(each, 1) for each in usage) if usage else None
    return EngineLoad(_total(running), _total(waiting), kv_usage, _total(size) or None, len(running))


@cache
def _lines_of(names: MetricNames) -> re.Pattern[bytes]:
    return re.compile(rf"\n{names.prefix}:(?:{'|'.join(filter(None, names[1:]))})[{{ ][^\r\n]*".encode())


def _value(sample: Sample) -> float:
    """vLLM gives its cache's size in labels. The newer label, in tokens, also holds for hybrid models."""
    if not sample.name.endswith("_info"):
        return float(sample.value)

    def label(name: str) -> float:
        text = sample.labels.get(name, "")
        return float(text) if text.isdecimal() else 0

    return label("kv_cache_size_tokens") or label("num_gpu_blocks") * label("block_size")


def _total(values: ValuesView[float]) -> int:
    return int(min(sum(values), 2**40))
