"""A client as the pipeline sees it, and the state of one request."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from gateway.auth.keys import Key
from gateway.core.errors import GatewayError
from gateway.limits.limiter import Demand, Lease
from gateway.pipeline.snapshot import Snapshot
from gateway.protocols.stream import StreamCodec
from gateway.routing.catalog import Model
from gateway.routing.route import Route
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.record import Record
from gateway.telemetry.trace import Trace

_OUTCOME_OF_CODE: dict[str | None, str] = {
    "backend_timeout": "timeout",
    "backend_unreachable": "unreachable",
    "bad_backend_response": "bad_response",
    "backend_auth_failed": "auth_failed",
}


class Client(Protocol):
    secret: str | None
    address: str | None
    is_trusted: bool
    """Its transport vouches for it, so it needs no key."""

    @property
    def headers(self) -> Mapping[str, str]:
        """Found by their lower-case names."""

    async def read_body(self, limit: int) -> bytes: ...

    async def open_stream(self, headers: dict[str, str]) -> Outlet: ...


class Outlet(Protocol):
    """A stream to a client whose 200 has been sent."""

    def write(self, data: bytes) -> bool:
        """`data` is not empty. Never waits, and returns whether the client has fallen behind."""

    async def drain(self) -> None: ...


@dataclass(slots=True)
class Caller:
    """A client that hands over its body whole and takes a plain answer, as gRPC and the commands do."""

    body: object
    secret: str | None = None
    address: str | None = None
    is_trusted: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)

    async def read_body(self, limit: int) -> bytes:
        return msgspec.json.encode(self.body)

    async def open_stream(self, headers: dict[str, str]) -> Outlet:
        raise GatewayError(400, "This caller cannot take a stream.", code="unsupported", param="stream")


@dataclass(slots=True)
class Outcome:
    """What is left to send: a whole answer, or the end of a stream."""

    headers: dict[str, str]
    body: bytes
    error: GatewayError | None = None


class Call:
    __slots__ = (
        "client",
        "codec",
        "headers",
        "key",
        "lease",
        "metrics",
        "model",
        "outlet",
        "record",
        "requested",
        "snapshot",
        "trace",
        "unsent",
        "upstream_headers",
        "used_tokens",
        "used_usd",
    )

    model: Model
    requested: str
    """The model's name as the client sent it."""

    def __init__(
        self, client: Client, snapshot: Snapshot, metrics: Metrics, record: Record, trace: Trace
    ) -> None:
        self.client = client
        self.snapshot = snapshot
        self.metrics = metrics
        self.record = record
        self.trace, self.upstream_headers = trace, trace.headers
        self.headers = {"x-request-id": record.request_id}
        self.key: Key | None = None
        self.lease: Lease | None = None
        self.used_tokens = 0
        self.used_usd = 0.0
        self.codec: StreamCodec | None = None
        self.outlet: Outlet | None = None
        """Once there is one, nothing is retried and errors are events."""
        self.unsent: list[bytes] = []

    def keep_output(self, data: bytes) -> None:
        if self.trace.output is not None:
            self.trace.output.add(data)

    async def admit(self, demand: Demand) -> None:
        if self.key is not None and self.key.is_limited:
            self.lease = await self.snapshot.limiter.admit(self.key, demand, self.headers)


class Attempt:
    """The books of one call to a backend, kept by a `with` block."""

    __slots__ = ("_call", "_route")

    def __init__(self, call: Call, route: Route) -> None:
        self._call = call
        self._route = route

    def __enter__(self) -> None:
        call, route = self._call, self._route
        record, backend = call.record, route.backend
        record.attempts += 1
        record.backend, record.provider, record.request_model = backend.name, backend.provider, route.model
        call.headers["x-gateway-backend"] = backend.name
        call.headers["x-gateway-attempts"] = str(record.attempts)
        call.metrics.in_flight(backend.name, 1)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        backend, metrics = self._route.backend, self._call.metrics
        metrics.in_flight(backend.name, -1)
        metrics.attempt(backend.name, "success" if error is None else _outcome(error))
        if isinstance(error, GatewayError):
            backend.redact(error)


def _outcome(error: BaseException) -> str:
    if not isinstance(error, GatewayError):
        return "internal_error" if isinstance(error, Exception) else "cancelled"
    if error.fault != "status":
        return _OUTCOME_OF_CODE.get(error.code, "client_error")
    if error.status in (401, 429):
        return "auth_failed" if error.status == 401 else "rate_limited"
    return "server_error" if error.status >= 500 else "client_error"
