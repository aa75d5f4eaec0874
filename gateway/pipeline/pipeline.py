"""Every request's way: key, body, model, answer; and once, on every exit, the books."""

import asyncio
import logging
import random
import re
from collections.abc import Mapping
from time import monotonic
from typing import Any

import msgspec

from gateway.core.errors import GatewayError, invalid_request
from gateway.core.headers import to_forward
from gateway.core.offload import offload_if_large
from gateway.endpoints.base import Endpoint, GenerationEndpoint, TokenEndpoint, requested_model
from gateway.pipeline.call import Call, Caller, Client, Outcome
from gateway.pipeline.generation import generate
from gateway.pipeline.snapshot import Snapshot
from gateway.pipeline.tokenization import tokenize
from gateway.telemetry.record import Record
from gateway.telemetry.telemetry import Telemetry
from gateway.wire.json_object import JsonObject

FORWARDED_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
_SANE_REQUEST_ID = re.compile(r"[A-Za-z0-9_.:=/+@-]{1,128}")

logger = logging.getLogger(__name__)


class Pipeline:
    def __init__(self, snapshot: Snapshot, telemetry: Telemetry) -> None:
        self.snapshot = snapshot
        self.telemetry = telemetry
        self.active: set[asyncio.Task[Any]] = set()
        self._interrupted = False
        self._loop = asyncio.get_running_loop()

    async def serve(self, endpoint: Endpoint, client: Client) -> Outcome:
        """Raises only when cancelled, which means that the client has left."""
        call = self._begin(endpoint, client)
        task = asyncio.current_task(self._loop)
        assert task is not None
        self.active.add(task)
        try:
            outcome = Outcome(call.headers, await self._answer(endpoint, call))
            call.record.status = 200
            call.keep_output(outcome.body)
        except asyncio.CancelledError:
            if not self._interrupted:
                raise
            task.uncancel()
            outcome = _failed(endpoint, call, shutting_down())
        except Exception as error:
            outcome = _failed(endpoint, call, _presentable(error, call.record))
        finally:
            self.active.discard(task)
            self.telemetry.finish(call.record, call.trace)
            # Before the last byte, so that the client's next request finds its reservation gone.
            if call.lease is not None and (stored := call.lease.settle(call.used_tokens, call.used_usd)):
                await stored
        return outcome

    async def call(self, endpoint: TokenEndpoint[Any], caller: Caller) -> Any:
        """A token route's JSON, for callers that are not HTTP clients. Failures are raised."""
        outcome = await self.serve(endpoint, caller)
        if outcome.error is not None:
            raise outcome.error
        return await offload_if_large(len(outcome.body), msgspec.json.decode, outcome.body)

    def interrupt(self) -> None:
        """End every request that is under way with an error."""
        self._interrupted = True
        for task in self.active:
            task.cancel()

    def _begin(self, endpoint: Endpoint, client: Client) -> Call:
        headers = client.headers
        record = Record(
            operation=endpoint.operation,
            route=endpoint.path,
            api=endpoint.api,
            span_content=endpoint.span_content,
            request_id=request_id(headers),
            client=client.address,
            started=monotonic(),
        )
        trace = self.telemetry.begin(endpoint.operation, headers)
        upstream = trace.headers
        upstream.update(to_forward(headers, FORWARDED_HEADERS))
        upstream["x-request-id"] = record.request_id
        return Call(client, self.snapshot, self.telemetry.metrics, record, trace)

    async def _answer(self, endpoint: Endpoint, call: Call) -> bytes:
        client, snapshot, record = call.client, call.snapshot, call.record
        if not client.is_trusted and (key := snapshot.keyring.authenticate(client.secret)):
            call.key, record.key = key, key.name

        data = await client.read_body(snapshot.config.server.max_body)
        requested, question = await offload_if_large(len(data), _parse, endpoint, data, record)
        requested = requested or snapshot.catalog.default
        if requested is None:
            raise invalid_request("The request names no model, and there is no default_model.", "model")

        call.requested = record.original_model = requested
        call.model = snapshot.catalog.find(requested, call.key)
        record.model = call.model.name
        if isinstance(endpoint, GenerationEndpoint):
            return await generate(call, question)
        return await tokenize(call, endpoint, question)


def _parse(endpoint: Endpoint, data: bytes, record: Record) -> tuple[str | None, Any]:
    body = record.body = JsonObject.parse(data)
    return requested_model(body), endpoint.parse(body)


def request_id(headers: Mapping[str, str]) -> str:
    offered = headers.get("x-request-id")
    return offered if offered and _SANE_REQUEST_ID.fullmatch(offered) else random.randbytes(16).hex()


def shutting_down() -> GatewayError:
    return GatewayError(503, "The gateway is shutting down.", code="shutting_down", retry_after=1)


def _failed(endpoint: Endpoint, call: Call, error: GatewayError) -> Outcome:
    # Its traceback would keep the request's frames, and so its body, alive until the next collection.
    call.record.status, call.record.error = error.status, error.with_traceback(None)
    if call.outlet is not None and call.codec is not None:
        call.keep_output(b"".join(call.unsent))
        return Outcome(call.headers, b"".join(call.unsent) + call.codec.write_error(error), error)
    return Outcome(call.headers, msgspec.json.encode(endpoint.format_error(error)), error)


def _presentable(error: Exception, record: Record) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    if isinstance(error, RecursionError):
        return invalid_request("A value in the request is nested too deeply.")
    return unexpected(error, record.request_id)


def unexpected(error: Exception, request_id: str) -> GatewayError:
    logger.error("The request %s failed unexpectedly.", request_id, exc_info=error)
    return GatewayError(500, "The gateway failed unexpectedly. Its log has the cause.", code="internal_error")
