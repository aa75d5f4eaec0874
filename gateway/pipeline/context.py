"""One request's state. `Pipeline._handle` sets the fields, and the send stage fills in `attempt`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from time import monotonic
from typing import Any

from msgspec import Struct, field
from msgspec.json import decode

from gateway.auth.keys import Key
from gateway.core.offload import offload_if_large
from gateway.core.text import for_storage
from gateway.core.usage import Usage
from gateway.endpoints.base import Endpoint, ParsedRequest
from gateway.guardrails.checks import Checks
from gateway.limits.buffers import BufferQuota
from gateway.limits.reservation import Reservation
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.downstream import Downstream, Response
from gateway.pipeline.recall import Recalled
from gateway.pipeline.snapshot import Snapshot
from gateway.routing.catalog import Model
from gateway.scheduling.choice import Ticket
from gateway.telemetry.metrics import Metrics
from gateway.telemetry.record import Record, Tried
from gateway.telemetry.trace import Trace
from gateway.wire.json_object import JsonObject


class RequestContext(Struct):
    endpoint: Endpoint
    downstream: Downstream
    snapshot: Snapshot
    metrics: Metrics
    trace: Trace
    request_id: str
    upstream_headers: dict[str, str]
    quota: BufferQuota
    started: float = field(default_factory=monotonic)

    # These are set in this order, as far as the request gets.
    key: Key | None = None
    has_slot: bool = False
    reservation: Reservation | None = None
    body: JsonObject | None = None
    request: ParsedRequest[Any] | None = None
    model: Model | None = None
    other_max_tokens: Sequence[int | None] = ()
    """The token maximum of each further model that the body asks its backend to call."""
    recalled: Recalled | None = None
    checks: Checks | None = None
    is_checked: bool = False
    """Its guardrails, if it has any, have passed it."""
    has_reserved: bool = False
    ticket: Ticket | None = None
    attempt: Attempt | None = None
    """The latest one."""
    earlier_attempts: tuple[Attempt, ...] = ()

    @property
    def client(self) -> str:
        """Tells one client from another: by its key or its token or, without either, by its address."""
        return self.key.client if self.key else self.downstream.address or ""

    @property
    def is_metered(self) -> bool:
        """Its tokens count against a limit or a budget. A fallback model's limits can make this true."""
        return self.reservation is not None and self.reservation.meters_tokens

    @property
    def checks_answer(self) -> bool:
        return self.checks is not None and self.endpoint.generates_text and "response" in self.checks.sides

    def end_user(self) -> str | None:
        """As OpenAI's clients name it, or Anthropic's. Nothing else is decoded: the fields can be huge."""
        body, user = self.body, None
        if body is not None and "user" in body:
            with suppress(ValueError):
                user = decode(body.raw("user"), type=str)
        if not user and body is not None and "metadata" in body:
            with suppress(ValueError, RecursionError):
                user = decode(body.raw("metadata"), type=_Metadata).user_id
        return for_storage(user) if user else None

    async def replace_body(self, body: JsonObject) -> ParsedRequest[Any]:
        """Every later stage, and the span, reads only this one."""
        assert self.request is not None
        content = await offload_if_large(body.size, self.endpoint.parse, body)
        self.body, self.request = body, ParsedRequest(body, self.request.model, content)
        return self.request

    def begin_attempt(self) -> Attempt:
        attempt = Attempt(earlier_calls=self.attempt.calls if self.attempt else 0)
        if self.attempt is not None:
            self.earlier_attempts += (self.attempt,)
        self.attempt = attempt
        return attempt

    def keep_output(self, data: bytes) -> None:
        """Keep what the client is sent, if a span will show it."""
        if self.trace.output is not None:
            self.trace.output.add(data)

    def response_headers(self) -> dict[str, str]:
        headers = {"x-request-id": self.request_id}
        if self.reservation is not None:
            headers.update(self.reservation.headers)
        if self.ticket is not None and self.ticket.waited is not None:
            headers["x-gateway-queue-ms"] = str(math.ceil(1000 * self.ticket.waited))
        if (last := self.attempt) is not None:
            headers.update(last.headers)
            if last.backend is not None:
                headers["x-gateway-backend"] = last.backend.name
                headers["x-gateway-attempts"] = str(last.calls)
        return headers

    def to_record(self, response: Response | None) -> Record:
        """The finished request, for telemetry. `response` is None if the client left."""
        endpoint = self.endpoint
        record = Record(
            operation=endpoint.operation,
            route=endpoint.path,
            api=endpoint.api,
            span_content=endpoint.span_content,
            request_id=self.request_id,
            started=self.started,
            client=self.downstream.address,
            key=self.key.name if self.key else None,
            # A span must not show what a guardrail would have masked.
            body=self.body if self.is_checked or not self.snapshot.guardrails else None,
            model=self.model.name if self.model else None,
        )
        if (key := self.key) is not None:
            record.team, record.user = key.team.name if key.team else None, key.user
            record.key_id = key.id
        if self.snapshot.config.database is not None:
            record.user = record.user or self.end_user()
            attempts = (*self.earlier_attempts, self.attempt) if self.attempt else ()
            record.tried = [
                each.failure or Tried(each.backend.name, 200, None)
                for each in attempts
                if each.backend and each.called_backend
            ]
        if self.request is not None:
            record.original_model, record.stream = self.request.model, self.request.stream
        if response is not None:
            record.status, record.error = response.error.status if response.error else 200, response.error
        if self.ticket is not None:
            record.priority, record.queue_wait = self.ticket.priority, self.ticket.waited
        if (last := self.attempt) is not None:
            record.attempts, record.first_token = last.calls, last.first_token
            record.response_model, record.tokenized = last.response_model, last.tokenized
            record.usage, record.cost, record.cache_miss = last.usage, last.cost, last.cache_miss
            if last.backend is not None:
                record.backend, record.provider = last.backend.name, last.backend.provider
                record.request_model = last.request_model
        for earlier in self.earlier_attempts:
            if earlier.usage is not None:
                record.usage = earlier.usage + (record.usage or Usage())
            if earlier.cost is not None:
                record.cost = earlier.cost + (record.cost or 0.0)
        return record


class _Metadata(Struct):
    user_id: str | None = None
