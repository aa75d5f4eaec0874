"""Turning tracing on, trace context, and collectors that fail."""

import json
import subprocess
import sys

import pytest

from gateway.core.errors import SetupError
from gateway.telemetry.span_content import SpanContent
from gateway.telemetry.spans.export_queue import MAX_QUEUED_BYTES
from gateway.telemetry.telemetry import Telemetry
from gateway.wire.json_object import JsonObject
from tests.support.collector import set_tracing_environment
from tests.support.gateway import eventually

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
CONTEXT = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "a=1", "baggage": "team=x;ttl=3"}
ENDPOINT = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}


async def dropped(telemetry, reason):
    prefix = f'gateway_spans_dropped_total{{reason="{reason}"}} '
    return float((await telemetry.metrics.scrape(""))[0].decode().partition(prefix)[2].split()[0])


@pytest.mark.parametrize(
    "env", [{}, ENDPOINT | {"OTEL_SDK_DISABLED": "TRUE"}, ENDPOINT | {"OTEL_TRACES_EXPORTER": "none"}]
)
def test_without_tracing_the_context_passes_as_it_came(monkeypatch, env):
    set_tracing_environment(monkeypatch, env)
    trace = Telemetry(access_log=False).begin("chat", CONTEXT | {"cookie": "x"})
    assert trace.headers == CONTEXT
    assert trace.output is None


def test_without_tracing_opentelemetry_is_not_imported(monkeypatch):
    set_tracing_environment(monkeypatch, {})
    code = "import sys, gateway.telemetry.telemetry as t; t.Telemetry(access_log=True); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "gateway.telemetry.metrics" in modules
    assert not [name for name in modules if name.startswith(("opentelemetry", "grpc", "google.protobuf"))]


@pytest.mark.parametrize("collector", ["http/protobuf", "grpc"], indirect=True)
async def test_the_span_joins_the_trace_and_closing_flushes_it(collector, record, monkeypatch):
    monkeypatch.setenv("OTEL_BSP_SCHEDULE_DELAY", "600000")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=search")
    telemetry, request = Telemetry(access_log=False), record(stream=True)
    trace = telemetry.begin("chat", CONTEXT)
    request.first_token = request.started + 0.25
    telemetry.finish(request, trace)
    await telemetry.close()

    span = await collector.next_span()
    assert (span.proto.trace_id.hex(), span.proto.parent_span_id.hex()) == (TRACE, PARENT)
    assert trace.headers == CONTEXT | {"traceparent": f"00-{TRACE}-{span.proto.span_id.hex()}-01"}
    start = span.proto.start_time_unix_nano
    assert span.events["First Token Stream Event"][0] - start == pytest.approx(0.25e9)
    assert span.proto.end_time_unix_nano - start == pytest.approx(1e9)
    assert span.resource["service.name"] == "token-gateway"
    assert collector.headers[0]["x-team"] == "search"


async def test_an_unsampled_trace_keeps_no_output(collector, record):
    telemetry, request = Telemetry(access_log=False), record()
    trace = telemetry.begin("chat", {"traceparent": f"00-{TRACE}-{PARENT}-00"})
    telemetry.finish(request, trace)
    await telemetry.close()
    traceparent = trace.headers["traceparent"]
    assert traceparent.startswith(f"00-{TRACE}-") and traceparent.endswith("-00")
    assert trace.output is None
    assert not collector.spans


async def test_malformed_context_starts_a_new_trace_quietly(span_of, caplog):
    span = await span_of({}, {}, {"traceparent": "00-zz", "tracestate": "===", "baggage": "a b c,\udcff"})
    assert not span.proto.parent_span_id
    assert not caplog.records


async def test_the_console_exporter(record, monkeypatch, capsys):
    set_tracing_environment(monkeypatch, {"OTEL_TRACES_EXPORTER": "console", "OTEL_SERVICE_NAME": "edge"})
    telemetry, request = Telemetry(access_log=False), record()
    trace = telemetry.begin("chat", {})
    telemetry.finish(request, trace)
    await telemetry.close()
    span = json.loads(capsys.readouterr().out)
    assert (span["name"], span["resource"]["attributes"]["service.name"]) == ("ChatCompletion", "edge")


@pytest.mark.parametrize(
    "name",
    [
        "OTEL_TRACES_EXPORTER",
        "OTEL_EXPORTER_OTLP_PROTOCOL",
        "OTEL_BSP_MAX_QUEUE_SIZE",
        "OPENINFERENCE_BASE64_IMAGE_MAX_LENGTH",
    ],
)
def test_a_wrong_setting_is_named(monkeypatch, name):
    set_tracing_environment(monkeypatch, ENDPOINT | {name: "nonsense"})
    with pytest.raises(SetupError, match=f"{name}.*nonsense"):
        Telemetry(access_log=False)


@pytest.mark.parametrize(
    ("size", "sent", "room"), [(10, 2100, 2048), (2**20, 50, MAX_QUEUED_BYTES // 2**20 - 1)]
)
async def test_a_stalled_collector_costs_only_spans(backend, record, monkeypatch, size, sent, room):
    stalled = await backend(lambda exchange: exchange.until_closed())
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": stalled.url, "OTEL_BSP_SCHEDULE_DELAY": "10"}
    set_tracing_environment(monkeypatch, env | {"OTEL_EXPORTER_OTLP_TIMEOUT": "600"})
    telemetry, body = Telemetry(access_log=False), JsonObject({"prompt": "x" * size})

    def serve():
        request = record(body=body)
        trace = telemetry.begin("chat", {})
        telemetry.finish(request, trace)

    serve()
    await eventually(lambda: stalled.requests)
    for _ in range(sent):
        serve()
    assert await dropped(telemetry, "queue_full") == sent - room
    await telemetry.close()


async def test_spans_that_a_collector_refuses_are_counted(backend, record, monkeypatch):
    refusing = await backend(lambda exchange: exchange.reply(b"", 400))
    set_tracing_environment(monkeypatch, {"OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{refusing.url}/in"})
    telemetry, request = Telemetry(access_log=False), record()
    trace = telemetry.begin("chat", {})
    telemetry.finish(request, trace)

    async def counted():
        return await dropped(telemetry, "export_failed") == 1

    await eventually(counted)
    assert refusing.requests[0].path == "/in"
    await telemetry.close()


async def test_an_endpoint_without_span_content_shows_no_body(span_of):
    span = await span_of({"prompt": "private"}, {"text": "private"}, span_content=SpanContent())
    assert (span.name, span.attributes["gateway.status"]) == ("Request", 200)
    assert "private" not in str(span.attributes)


async def test_the_limits_of_the_environment_keep_the_first_attributes(span_of, monkeypatch, caplog):
    monkeypatch.setenv("OTEL_ATTRIBUTE_COUNT_LIMIT", "20")
    monkeypatch.setenv("OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT", "8")
    span = await span_of({"messages": [{"role": "user", "content": "x" * 20}] * 50}, {})
    assert len(span.attributes) == 20
    expected = {"llm.model_name": "m", "input.value": '{"messag', "gateway.truncated": True}
    assert expected.items() <= span.attributes.items()
    assert not caplog.records


async def test_a_span_that_cannot_be_built_costs_no_other(collector, record):
    class Broken(SpanContent):
        def body_attributes(self, *_):
            raise KeyError

    telemetry = Telemetry(access_log=False)
    for request in record(span_content=Broken()), record():
        telemetry.finish(request, telemetry.begin("chat", {}))
    assert (await collector.next_span()).name == "ChatCompletion"
    assert await dropped(telemetry, "export_failed") == 1
    await telemetry.close()
