"""Fixtures for the tests of telemetry and of span content."""

import json
import time

import pytest

from gateway.endpoints.generation import CHAT
from gateway.telemetry.record import Record
from gateway.telemetry.telemetry import Telemetry
from gateway.wire.json_object import JsonObject
from tests.support.collector import Collector, set_tracing_environment


@pytest.fixture
def record():
    """Makes the record of a chat with the model `m` that took a second."""

    def make(endpoint=CHAT, **fields):
        now = time.monotonic()
        usual = {"operation": endpoint.operation, "span_content": endpoint.span_content}
        usual |= {"route": endpoint.path, "request_id": "r1"}
        usual |= {"model": "m", "original_model": "m", "backend": "b", "provider": "openai", "status": 200}
        return Record(**usual | {"started": now - 1, "ended": now} | fields)

    return make


@pytest.fixture
async def collector(request, cleanup, monkeypatch):
    """Receives the spans of every gateway that the test goes on to start."""
    running = await cleanup.enter_async_context(Collector(getattr(request, "param", "http/protobuf")))
    set_tracing_environment(monkeypatch, running.env)
    return running


@pytest.fixture
def span_of(collector, record):
    """The exported span of a request and its answer: JSON, or a list of SSE pieces."""

    async def export(request, answer, headers=None, **fields):
        telemetry = Telemetry(access_log=False)
        finished = record(stream=isinstance(answer, list), **fields)
        trace = telemetry.begin(finished.operation, headers or {})
        finished.body = JsonObject.parse(json.dumps(request).encode())
        for piece in answer if finished.stream else [json.dumps(answer).encode()]:
            trace.output.add(piece)
        telemetry.finish(finished, trace)
        try:
            return await collector.next_span()
        finally:
            await telemetry.close()

    return export
