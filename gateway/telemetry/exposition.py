"""The stored series and the workers' process metrics, as a prometheus-client collector."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate

from prometheus_client import Metric, ProcessCollector
from prometheus_client.registry import Collector

from gateway.telemetry.families import FAMILIES, Family
from gateway.telemetry.series_store import Series


class GatewayCollector(Collector):
    def __init__(self, series: Series, worker_pids: Mapping[str, int]) -> None:
        """`worker_pids` is keyed by the `worker` label, which is empty for a gateway of one process."""
        self._series, self._worker_pids = series, worker_pids

    def collect(self) -> Iterator[Metric]:
        yield from map(self._metric, FAMILIES)
        merged: dict[str, Metric] = {}
        for worker, pid in self._worker_pids.items():
            for metric in ProcessCollector(pid=partial(int, pid), registry=None).collect():
                family = merged.setdefault(
                    metric.name, Metric(metric.name, metric.documentation, metric.type)
                )
                for sample in metric.samples:
                    family.add_sample(sample.name, {"worker": worker} if worker else {}, sample.value)
        yield from merged.values()

    def _metric(self, family: Family) -> Metric:
        metric = Metric(family.name.removesuffix("_total"), family.help, family.kind)
        for (name, *label_values), values in self._series.items():
            if name == family.name:
                labels = dict(zip(family.labels, label_values, strict=True))
                if family.bounds:
                    _add_histogram(metric, labels, family.bounds, values)
                else:
                    metric.add_sample(name, labels, values[0])
        return metric


def _add_histogram(
    metric: Metric, labels: dict[str, str], bounds: Sequence[float], values: Sequence[float]
) -> None:
    counts = list(accumulate(values[:-1]))
    for bound, count in zip([*map(repr, bounds), "+Inf"], counts, strict=True):
        metric.add_sample(f"{metric.name}_bucket", labels | {"le": bound}, count)
    metric.add_sample(f"{metric.name}_count", labels, counts[-1])
    metric.add_sample(f"{metric.name}_sum", labels, values[-1])
