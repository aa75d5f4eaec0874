import asyncio
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from prometheus_client.openmetrics import parser as openmetrics
from prometheus_client.parser import text_string_to_metric_families

from gateway.core.usage import Usage
from gateway.telemetry.labels import MAX_NAMES
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.series_store import worker_died
from gateway.telemetry.telemetry import Telemetry

DURATION = "gen_ai_server_request_duration_seconds"
FIRST_TOKEN = "gen_ai_server_time_to_first_token_seconds"
PER_TOKEN = "gen_ai_server_time_per_output_token_seconds"
USAGE = "gen_ai_client_token_usage"


def scrape(metrics):
    with ThreadPoolExecutor(1) as thread:  # Some callers already run an event loop.
        return thread.submit(asyncio.run, metrics.scrape("")).result()[0]


def samples(metrics, name):
    families = text_string_to_metric_families(scrape(metrics).decode())
    return [sample for family in families for sample in family.samples if sample.name == name]


def by(metrics, name, label):
    totals = {}
    for sample in samples(metrics, name):
        totals[sample.labels[label]] = totals.get(sample.labels[label], 0) + sample.value
    return totals


def test_a_stream_feeds_the_four_histograms(record):
    metrics = Metrics()
    times = {"started": 10.0, "first_token": 10.5, "ended": 11.5}
    models = {"request_model": "sent", "response_model": "served"}
    metrics.observe(record(stream=True, usage=Usage(16, 5, cached_input=0), **times, **models))

    (duration,) = samples(metrics, f"{DURATION}_sum")
    assert duration.value == 1.5
    assert duration.labels == {
        "gen_ai_operation_name": "chat",
        "gen_ai_provider_name": "openai",
        "backend": "b",
        "gen_ai_original_model": "m",
        "gen_ai_request_model": "sent",
        "gen_ai_response_model": "served",
        "error_type": "",
    }
    assert by(metrics, f"{FIRST_TOKEN}_sum", "backend") == {"b": 0.5}
    assert by(metrics, f"{PER_TOKEN}_sum", "backend") == {"b": 0.25}
    assert by(metrics, f"{USAGE}_sum", "gen_ai_token_type") == {"input": 16, "output": 5, "cached_input": 0}
    buckets = by(metrics, f"{USAGE}_bucket", "le")
    assert [buckets[bound] for bound in ("1.0", "4.0", "16.0", "+Inf")] == [1, 1, 3, 3]
    assert list(by(metrics, f"{DURATION}_bucket", "le")) == [
        *["0.01", "0.02", "0.04", "0.08", "0.16", "0.32", "0.64", "1.28", "2.56", "5.12", "10.24"],
        *["20.48", "40.96", "81.92", "+Inf"],
    ]


def test_what_is_unknown_leaves_no_sample(record):
    metrics = Metrics()
    metrics.observe(record())
    metrics.observe(record(stream=True, first_token=time.monotonic(), usage=Usage(output=1)))
    assert by(metrics, f"{USAGE}_count", "gen_ai_token_type") == {"output": 1}
    assert by(metrics, f"{FIRST_TOKEN}_count", "backend") == {"b": 1}
    assert not samples(metrics, f"{PER_TOKEN}_count")
    assert not samples(metrics, "gateway_cost_usd_total")


def test_counting_tokens_is_not_consuming_them(record):
    metrics = Metrics()
    metrics.observe(record(operation="tokenize", usage=Usage(7), key="team"))
    metrics.observe(record(usage=Usage(9, 2), cost=0.25, key="team"))
    metrics.observe(record(status=502))
    metrics.observe(record(status=499))
    metrics.observe(record(status=404, model=None, backend=None))
    metrics.in_flight("b", 1)

    assert by(metrics, f"{USAGE}_sum", "gen_ai_operation_name") == {"tokenize": 7, "chat": 11}
    assert by(metrics, "gateway_key_tokens_total", "type") == {"input": 9, "output": 2}
    assert by(metrics, "gateway_cost_usd_total", "key") == {"team": 0.25}
    assert by(metrics, f"{DURATION}_count", "error_type") == {"": 2, "502": 1, "499": 1, "404": 1}
    totals = {"requests": 4, "errors": 1, "input_tokens": 9, "output_tokens": 2, "cost_usd": 0.25}
    summary = metrics.summary()
    assert (list(summary["models"]), list(summary["backends"])) == (["m"], ["b"])
    assert totals.items() <= summary["models"]["m"].items()
    assert (totals | {"in_flight": 1, "up": None}).items() <= summary["backends"]["b"].items()
    assert (totals | {"requests": 5, "errors": 2, "without_model": 1}).items() <= summary["all"].items()


def test_names_that_only_fail_leave_room_for_real_ones(record):
    metrics = Metrics()
    for number in range(10 * MAX_NAMES):
        metrics.observe(record(model="gpt-*", original_model=f"gpt-junk-{number}", status=404))
        metrics.observe(record(model=None, original_model=f"junk-{number}", status=404))
    metrics.observe(record(model="gpt-*", original_model="gpt-real"))
    metrics.observe(record(model="gpt-*", original_model="gpt-real", status=500))
    seen = by(metrics, f"{DURATION}_count", "gen_ai_original_model")
    assert seen == {"gpt-*": 10 * MAX_NAMES, "unknown": 10 * MAX_NAMES, "gpt-real": 2}


def test_names_that_are_only_counted_leave_room_too(record):
    metrics = Metrics()
    for number in range(2 * MAX_NAMES):
        metrics.observe(record(model="*", original_model=f"junk-{number}", operation="tokenize"))
    metrics.observe(record(model="*", original_model="real"))
    assert "real" in by(metrics, f"{DURATION}_count", "gen_ai_original_model")


@pytest.mark.parametrize("field", ["original_model", "response_model"])
def test_served_names_are_bounded_for_each_model_across_restarts(record, tmp_path, field):
    for life in range(3):
        metrics = Metrics(tmp_path)
        metrics.observe(record(model="*", **{field: "x" * 5000}))
        for number in range(2 * MAX_NAMES):
            metrics.observe(record(model="*", **{field: f"{life}-{number}"}))
        metrics.close()
    metrics = Metrics(tmp_path)
    metrics.observe(record(model="b-*", original_model="b-1"))
    seen = by(metrics, f"{DURATION}_count", f"gen_ai_{field}")
    assert len(seen) == MAX_NAMES + 2
    assert "b-1" in seen and max(map(len, seen)) < 10
    assert sum(seen.values()) == 3 * (2 * MAX_NAMES + 1) + 1


def test_a_label_stays_one_value(record):
    metrics, name = Metrics(), 'a"} 1\\n é\\'
    metrics.observe(record(model="*", original_model=name, backend="two\nlines"))
    (sample,) = samples(metrics, f"{DURATION}_count")
    assert (sample.labels["gen_ai_original_model"], sample.labels["backend"]) == (name, "two\nlines")


def test_a_forgotten_backend_goes_once_its_calls_have_ended():
    metrics = Metrics()
    metrics.backend_up("b", True)
    metrics.in_flight("b", 1)
    metrics.forget_backend("b")
    assert not samples(metrics, "gateway_backend_up")
    assert by(metrics, "gateway_requests_in_flight", "backend") == {"b": 1}
    metrics.in_flight("b", -1)
    assert not samples(metrics, "gateway_requests_in_flight")


WORKER = """
import pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_NOFILE, (99, 99))
from gateway.telemetry.metrics import Metrics
metrics = Metrics(pathlib.Path(sys.argv[1]))
metrics.in_flight("b", 2)
metrics.backend_up("b", False)
for number in range(3000):
    metrics.attempt(f"b{number}", "ok")
    metrics.attempt("b0", "ok")
    if number == 10:
        print(flush=True)
print(flush=True)
sys.stdin.read()
"""


def test_counts_cover_all_workers_and_outlive_them(tmp_path):
    reader = Metrics(tmp_path)
    reader.in_flight("b", 1)
    reader.backend_up("b", True)
    seen = []
    for life in 1, 2, 3:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen([sys.executable, "-c", WORKER, tmp_path], **pipes) as worker:
            for _ in range(2):
                worker.stdout.readline()
                seen.append(sum(by(reader, "gateway_attempts_total", "outcome").values()))
            assert seen[-1] == 6000 * life
            assert by(reader, "gateway_requests_in_flight", "backend") == {"b": 3}
            assert by(reader, "gateway_backend_up", "backend") == {"b": 0}
            assert by(reader, "process_max_fds", "worker") == {"0": os.sysconf("SC_OPEN_MAX"), "1": 99}
            worker.send_signal(signal.SIGKILL)
        worker_died(tmp_path, worker.pid)
        assert by(reader, "gateway_requests_in_flight", "backend") == {"b": 1}
        assert by(reader, "gateway_backend_up", "backend") == {"b": 1}
        assert list(by(reader, "process_cpu_seconds_total", "worker")) == ["0"]
    assert seen == sorted(seen)
    assert by(reader, "gateway_attempts_total", "backend")["b0"] == 3 * 3001
    assert len(list(tmp_path.iterdir())) == 3


def test_gateways_in_one_process_count_apart():
    first, second = Metrics(), Metrics()
    first.count_check("m", "b", True)
    assert by(first, "gateway_token_count_checks_total", "result") == {"match": 1, "mismatch": 0}
    assert not samples(second, "gateway_token_count_checks_total")


async def test_a_stall_of_the_event_loop_stays_visible():
    telemetry = Telemetry(access_log=False)
    await telemetry.start()
    await asyncio.sleep(0)
    time.sleep(0.6)  # noqa: ASYNC251
    await asyncio.sleep(0.6)
    assert samples(telemetry.metrics, "gateway_event_loop_lag_seconds")[0].value >= 0.3
    await telemetry.close()


@pytest.mark.parametrize(
    ("accept", "media_type", "parse"),
    [
        ("", "text/plain; version=0.0.4", text_string_to_metric_families),
        ("*/*", "text/plain; version=0.0.4", text_string_to_metric_families),
        ("text/plain;version=;=;escaping", "text/plain; version=0.0.4", text_string_to_metric_families),
        (
            "application/openmetrics-text;version=1.0.0,text/plain;version=0.0.4;q=0.5",
            "application/openmetrics-text; version=1.0.0",
            openmetrics.text_string_to_metric_families,
        ),
    ],
)
async def test_either_format_has_the_same_series(record, accept, media_type, parse):
    metrics = Metrics()
    metrics.observe(record(usage=Usage(9, 2)))
    body, content_type = await metrics.scrape(accept)
    assert content_type.startswith(media_type)
    found = [sample for family in parse(body.decode()) for sample in family.samples]
    assert [sample.value for sample in found if sample.name == "gateway_key_tokens_total"] == [9, 2]
    bounds = [sample.labels["le"] for sample in found if sample.name == f"{USAGE}_bucket"]
    assert bounds[-4:] == ["4194304.0", "16777216.0", "67108864.0", "+Inf"]
    (memory,) = [sample for sample in found if sample.name == "process_resident_memory_bytes"]
    assert memory.value > 2**20 and not memory.labels


def test_a_failed_reload_in_any_worker_shows_until_it_succeeds(tmp_path):
    first, second = Metrics(tmp_path), Metrics(tmp_path)

    def successful():
        return [sample.value for sample in samples(first, "gateway_config_last_reload_successful")]

    assert successful() == [1]
    second.config_reloaded(False)
    first.config_reloaded(True)
    assert successful() == [0]
    second.config_reloaded(True)
    assert successful() == [1]


@pytest.mark.parametrize(
    ("ending", "sampled"),
    [
        ({}, False),
        ({"status": 499}, False),
        ({"stream": True, "first_token": 1.0}, False),
        ({"stream": True, "status": 499}, False),
        ({"stream": True, "first_token": 1.0, "status": 499}, True),
        ({"stream": True, "first_token": 1.0, "status": 502}, True),
    ],
)
def test_estimated_usage_is_charged_and_marked(record, ending, sampled):
    metrics = Metrics()
    metrics.observe(record(usage=Usage(100, 20), cost=1.0))
    metrics.observe(record(usage=Usage(9, 2, estimated=True), cost=0.25, started=0.0, **ending))
    assert by(metrics, "gateway_key_tokens_total", "type") == {"input": 109, "output": 22}
    assert by(metrics, "gateway_key_estimated_tokens_total", "type") == {"input": 9, "output": 2}
    assert by(metrics, "gateway_cost_usd_total", "model") == {"m": 1.25}
    assert metrics.summary()["models"]["m"]["input_tokens"] == 109
    assert by(metrics, f"{USAGE}_sum", "backend") == {"b": 131 if sampled else 120}
    assert not samples(metrics, f"{PER_TOKEN}_count")
