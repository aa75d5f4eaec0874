"""An OTLP trace receiver on loopback, over HTTP or gRPC."""

import os
from dataclasses import dataclass

import grpc
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2 as messages
from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

from tests.support.backend import FakeBackend
from tests.support.gateway import eventually


@dataclass
class Span:
    name: str
    attributes: dict
    resource: dict
    events: dict
    """Each event's name, and its time in nanoseconds with its attributes."""
    status: str
    proto: object


class Collector:
    """Use with `async with`. A gateway that is given `env` sends its spans here."""

    def __init__(self, protocol="http/protobuf"):
        self.protocol = protocol
        self.spans, self.headers = [], []

    async def __aenter__(self):
        if self.protocol == "grpc":
            self._server = grpc.aio.server()
            service.add_TraceServiceServicer_to_server(self, self._server)
            port = self._server.add_insecure_port("127.0.0.1:0")
            await self._server.start()
        else:
            self._server = await FakeBackend(routes={"/v1/traces": self._post}).start()
            port = self._server.port
        self.env = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{port}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": self.protocol,
            "OTEL_BSP_SCHEDULE_DELAY": "10",
        }
        return self

    async def __aexit__(self, *_):
        await (self._server.stop(None) if self.protocol == "grpc" else self._server.stop())

    async def next_span(self):
        await eventually(lambda: self.spans)
        return self.spans.pop(0)

    async def Export(self, request, context):
        self._receive(request, dict(context.invocation_metadata()))
        return messages.ExportTraceServiceResponse()

    async def _post(self, exchange):
        self._receive(messages.ExportTraceServiceRequest.FromString(exchange.body), exchange.headers)
        await exchange.reply(b"", content_type="application/x-protobuf")

    def _receive(self, request, headers):
        self.headers.append(headers)
        for group in request.resource_spans:
            for scope in group.scope_spans:
                self.spans += [_read(span, _plain(group.resource.attributes)) for span in scope.spans]


def set_tracing_environment(monkeypatch, env):
    """Make `env` the only tracing settings of this process."""
    for name in list(os.environ):
        if name.startswith(("OTEL_", "OPENINFERENCE_")):
            monkeypatch.delenv(name)
    for name, value in env.items():
        monkeypatch.setenv(name, value)


def _read(span, resource):
    events = {event.name: (event.time_unix_nano, _plain(event.attributes)) for event in span.events}
    status = span.status.StatusCode.Name(span.status.code)
    return Span(span.name, _plain(span.attributes), resource, events, status, span)


def _plain(attributes):
    return {attribute.key: _value(attribute.value) for attribute in attributes}


def _value(value):
    kind = value.WhichOneof("value")
    return (
        [_value(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)
    )
