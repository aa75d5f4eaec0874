"""A request's way: the stages in `_handle` and `_try_targets`, and what `serve` does on every exit."""

import asyncio
import logging
import math
import random
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import msgspec

from gateway.auth.keyring import no_team
from gateway.auth.keys import Key
from gateway.core.errors import GatewayError, invalid_request
from gateway.core.headers import to_forward
from gateway.core.offload import offload_if_large
from gateway.endpoints.base import Endpoint, GenerationEndpoint, ParsedRequest, TokenEndpoint
from gateway.endpoints.other_models import check_other_models
from gateway.endpoints.stored_responses import StoredResponseEndpoint
from gateway.limits.buffers import BufferQuota, BufferUsage
from gateway.limits.previews import PreviewLimit
from gateway.limits.slots import RequestSlots
from gateway.pipeline.context import RequestContext
from gateway.pipeline.downstream import Downstream, InProcessDownstream, Response
from gateway.pipeline.generation import GenerationHandler
from gateway.pipeline.guarding import check_answer, check_request, guardrail_names
from gateway.pipeline.handler import Handler, TargetsChangedError
from gateway.pipeline.preparation import COSTLY_BODY
from gateway.pipeline.recall import recall, store
from gateway.pipeline.scheduling import ScheduledGenerationHandler
from gateway.pipeline.snapshot import Snapshot
from gateway.pipeline.stored_responses import serve_stored
from gateway.pipeline.tokenization import TokenHandler
from gateway.routing.catalog import Model
from gateway.telemetry.telemetry import Telemetry

FORWARDED_HEADERS = ("anthropic-version", "anthropic-beta", "openai-beta")
_VALID_REQUEST_ID = re.compile(r"[A-Za-z0-9_.:=/+@-]{1,128}")

logger = logging.getLogger(__name__)


class Pipeline:
    def __init__(self, snapshot: Snapshot, telemetry: Telemetry, max_requests: float = math.inf) -> None:
        self.snapshot = snapshot
        self.telemetry = telemetry
        self.active: set[asyncio.Task[Any]] = set()
        self._buffers = BufferUsage()
        self._slots = RequestSlots(max_requests)
        self._previews = PreviewLimit()
        self._interrupted = False
        self._loop = asyncio.get_running_loop()

    async def serve(self, endpoint: Endpoint, downstream: Downstream) -> Response:
        """Handle a request, report it and settle its limits. Raises only if the client has left.

        The caller sends the last bytes (`HttpDownstream.finish`), so the client's next request finds
        this one settled.
        """
        context = self._begin(endpoint, downstream)
        task = asyncio.current_task(self._loop)
        assert task is not None
        self.active.add(task)
        response = None
        try:
            response = await _send_bulk(context, await self._handle(context))
        except asyncio.CancelledError:
            if not self._interrupted:
                raise
            task.uncancel()
            response = _error_response(context, shutting_down())
        except Exception as error:
            response = _error_response(context, _for_client(error, context.request_id))
        finally:
            self.active.discard(task)
            context.quota.close()
            if context.has_slot:
                self._slots.release(context.client)
            record = context.to_record(response)
            if not endpoint.is_preview or record.status == 401:  # Guessing at keys must never go unseen.
                self.telemetry.finish(record, context.trace)
            if record.cost and context.key is not None and context.snapshot.config.database is not None:
                context.snapshot.limiter.record_spending(context.key, record.cost)
            if context.reservation is not None:
                tokens = record.usage.total if record.usage and endpoint.uses_tokens else 0
                if settled := context.reservation.settle(tokens, record.cost or 0.0):
                    await settled
        return response

    async def _handle(self, context: RequestContext) -> bytes:
        """Returns what the client has not been sent yet: a plain answer, or the last events of a stream."""
        endpoint, downstream, snapshot = context.endpoint, context.downstream, context.snapshot

        # Authenticate and admit. These refusals are cheap, so they come before the body is read.
        if not downstream.is_trusted:
            context.key = await snapshot.keyring.authenticate(downstream.secret)
        key, context.quota.client = context.key, context.client
        if endpoint.is_preview:
            self._previews.admit(context.client)
        if key is not None:
            await self._admit(context, key)
        if type(endpoint) is StoredResponseEndpoint:
            return await serve_stored(context, endpoint)

        # Decode the body, and check that the key may use each model that it names.
        request = context.request = await _decode(context)
        if endpoint.is_preview:
            self._previews.admit_body(context.client, request.body.size)
        model = context.model = snapshot.catalog.find(request.model, key)
        if key is not None and key.is_restricted:
            await _admit_to_models(context, key, request)

        # Complete the request from stored responses, and have its guardrails check all of it.
        if endpoint.recalls_responses:
            request = await recall(context, request, model)
        if snapshot.guardrails or (key is not None and key.has_guardrails):
            request = await check_request(context, request, model)

        answer = await self._answer(context, request, model)
        if context.checks_answer:
            answer = await check_answer(context, answer)
        if context.recalled is not None and endpoint.uses_tokens:
            answer = await store(context, request, answer)
        return answer

    async def _answer(self, context: RequestContext, request: ParsedRequest[Any], model: Model) -> bytes:
        handler = _handler_for(context, request, model)
        reloaded_model = partial(self._reloaded_model, context, request.model)
        while True:
            try:
                return await _try_targets(context, handler, reloaded_model)
            except TargetsChangedError:
                if latest := reloaded_model():
                    context.snapshot, context.model = self.snapshot, latest
                    handler = _handler_for(context, request, latest)

    async def _admit(self, context: RequestContext, key: Key) -> None:
        if not key.access:
            raise no_team()
        self._slots.acquire(key.client)
        context.has_slot = True
        if key.quotas or key.has_model_limits:
            context.reservation = context.snapshot.limiter.reservation(context.endpoint.is_preview)
            await context.reservation.admit(key.quotas, context.endpoint.uses_tokens)

    async def call(self, endpoint: TokenEndpoint[Any], downstream: InProcessDownstream) -> Any:
        """A token route's JSON, for callers that are not HTTP clients. Failures are raised."""
        response = await self.serve(endpoint, downstream)
        if response.error is not None:
            raise response.error
        return await offload_if_large(len(response.body), msgspec.json.decode, response.body)

    def interrupt(self) -> None:
        """End every running request with an error."""
        self._interrupted = True
        for task in self.active:
            task.cancel()

    def _reloaded_model(self, context: RequestContext, name: str) -> Model | None:
        """A request that may wait follows a reload, unless that removes its model or adds guardrails."""
        if self.snapshot is context.snapshot or not (context.model and context.model.is_scheduled):
            return None
        if self.snapshot.catalog.resolve(name) != name:  # It is an alias now, which a pattern could match.
            return None
        try:
            model = self.snapshot.catalog.find(name, context.key)
            model.targets_for(context.downstream.headers, context.key)
        except GatewayError:
            return None
        passed = context.checks.names if context.checks else []
        return model if set(guardrail_names(context, model)) <= set(passed) else None

    def _begin(self, endpoint: Endpoint, downstream: Downstream) -> RequestContext:
        headers = downstream.headers
        identifier = request_id(headers)
        trace = self.telemetry.begin(endpoint.operation, headers)
        upstream = {**trace.headers, **to_forward(headers, FORWARDED_HEADERS), "x-request-id": identifier}
        quota = BufferQuota(self._buffers, self.snapshot.config.server.max_buffered)
        metrics = self.telemetry.metrics
        return RequestContext(
            endpoint, downstream, self.snapshot, metrics, trace, identifier, upstream, quota
        )


async def _try_targets(
    context: RequestContext, handler: Handler[Any], reloaded_model: Callable[[], Model | None]
) -> bytes:
    with handler.plan() as plan:
        while candidate := await plan.next_target():
            # Prepare: translate the request for this target, count it, and see whether it fits.
            try:
                prepared = await handler.prepare(candidate)
            except GatewayError as error:
                plan.rule_out(candidate, error)
                continue
            if prepared.max_tokens_overflows and plan.defer(candidate):
                continue

            # Reserve tokens and money. A refusal fails the request, or else skips a further target.
            is_first, context.has_reserved = not context.has_reserved, True
            if context.reservation is not None and context.reservation.fallback_shares:
                is_first = False  # The refusal may come from the limits on this one fallback.
            try:
                if context.reservation is not None:
                    await context.reservation.reserve(prepared.estimate, is_first and not prepared.was_costly)
            except GatewayError as error:
                if is_first:
                    raise
                plan.rule_out(candidate, error)
                continue

            # Schedule: wait until the request may start, and pick the replica now that its tokens are known.
            if reloaded_model():
                raise TargetsChangedError
            if (scheduled := await handler.schedule(plan, candidate, prepared)) is None:
                continue
            candidate, prepared = scheduled

            # Send. A stream is written to the client during this call, all but its last events.
            attempt = context.begin_attempt()
            try:
                unsent = await handler.send(candidate, prepared, attempt)
            except GatewayError as error:
                plan.record_failure(candidate, error, can_retry=not attempt.stream_is_open)
            except asyncio.CancelledError:
                plan.record_cancellation(candidate, had_output=attempt.first_token is not None)
                raise
            else:
                plan.record_success(candidate)
                return unsent

    # No target served it. That is an error, unless a token route can answer without one.
    return await handler.answer_without_target(plan.failure())


async def _decode(context: RequestContext) -> ParsedRequest[Any]:
    endpoint, snapshot = context.endpoint, context.snapshot
    data = await context.downstream.read_body(snapshot.config.server.max_body, context.quota)
    content_type = context.downstream.headers.get("content-type", "")
    body = context.body = await offload_if_large(len(data), endpoint.decode, data, content_type)
    if body.decoded_size:
        context.quota.acquire(body.decoded_size)
    if context.downstream.model is not None:
        body = context.body = body.changed({"model": context.downstream.model})
    request: ParsedRequest[Any] = await offload_if_large(
        len(data), endpoint.read, body, snapshot.catalog.default
    )
    request.model = snapshot.catalog.resolve(request.model)
    return request


async def _admit_to_models(context: RequestContext, key: Key, request: ParsedRequest[Any]) -> None:
    size, uses_tokens = request.body.size, context.endpoint.uses_tokens
    if key.has_model_limits and context.reservation is not None:
        await context.reservation.admit(key.quotas_on(request.model), uses_tokens, size < COSTLY_BODY)
    if uses_tokens:
        arguments = (request.body, request.model, key, context.snapshot.catalog.resolve)
        context.other_max_tokens = await offload_if_large(size, check_other_models, *arguments)


def _handler_for(context: RequestContext, request: ParsedRequest[Any], model: Model) -> Handler[Any]:
    if isinstance(context.endpoint, GenerationEndpoint):
        handler = ScheduledGenerationHandler if model.is_scheduled else GenerationHandler
        return handler(context, context.endpoint, request, model)
    assert isinstance(context.endpoint, TokenEndpoint)
    return TokenHandler(context, context.endpoint, request, model)


async def _send_bulk(context: RequestContext, unsent: bytes) -> Response:
    """Send all but the tail of a large answer now, while it still counts against the key."""
    context.keep_output(unsent)
    headers = context.response_headers()
    return Response(headers, await context.downstream.send_all_but_tail(headers, unsent))


def _error_response(context: RequestContext, error: GatewayError) -> Response:
    # The traceback would keep the request's frames, and so its body, alive until the next collection.
    error = error.with_traceback(None)
    if (attempt := context.attempt) is not None and attempt.stream_is_open and attempt.codec:
        context.keep_output(unsent := bytes(attempt.unsent))
        body = unsent + attempt.codec.write_error(error)
    else:
        body = msgspec.json.encode(context.endpoint.format_error(error))
    return Response(context.response_headers(), body, error)


def _for_client(error: Exception, request_id: str) -> GatewayError:
    if isinstance(error, GatewayError):
        return error
    if isinstance(error, RecursionError):
        return invalid_request("A value in the request is nested too deeply.")
    return unexpected(error, request_id)


def request_id(headers: Mapping[str, str]) -> str:
    offered = headers.get("x-request-id")
    return offered if offered and _VALID_REQUEST_ID.fullmatch(offered) else random.randbytes(16).hex()


def shutting_down() -> GatewayError:
    return GatewayError(503, "The gateway is shutting down.", code="shutting_down", retry_after=1)


def unexpected(error: Exception, request_id: str) -> GatewayError:
    logger.error("The request %s failed unexpectedly.", request_id, exc_info=error)
    return GatewayError(500, "The gateway failed unexpectedly. Its log has the cause.", code="internal_error")
