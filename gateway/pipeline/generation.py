"""Generating: the targets to try, and the call to one of them."""

import asyncio
from functools import partial

from msgspec.structs import replace

from gateway.auth.quota import Quota
from gateway.core.errors import GatewayError, drained, unsupported
from gateway.core.offload import offload_if_large
from gateway.core.usage import Usage
from gateway.endpoints.base import GenerationEndpoint, ParsedRequest
from gateway.pipeline import usage
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.context import RequestContext
from gateway.pipeline.handler import Handler
from gateway.pipeline.held_stream import HeldStream
from gateway.pipeline.preparation import PreparedGeneration, Preparer
from gateway.pipeline.prompt_count import PromptCount
from gateway.pipeline.streaming import StreamPump
from gateway.protocols.errors import MALFORMED, malformed_answer
from gateway.protocols.finish_reasons import FailedAnswerError
from gateway.protocols.payload import Payload
from gateway.protocols.repairs import MAX_OUTPUT_TOKENS
from gateway.protocols.request import Request
from gateway.routing import stored_responses
from gateway.routing.candidate import Candidate, generation_candidates
from gateway.routing.catalog import Model
from gateway.routing.retry_plan import Balancer, RetryPlan
from gateway.scheduling.balance import by_prefix, least_busy, weighted
from gateway.tokenization.source import SOURCE_HEADER
from gateway.wire.http import HttpResponse


class GenerationHandler(Handler[PreparedGeneration]):
    def __init__(
        self,
        context: RequestContext,
        endpoint: GenerationEndpoint,
        parsed: ParsedRequest[Request],
        model: Model,
    ) -> None:
        self._context = context
        self._endpoint = endpoint
        self._parsed = parsed
        self._model = model
        self._preparer = Preparer(context, endpoint, parsed.content, model)

    def plan(self) -> RetryPlan:
        context, model = self._context, self._model
        if not model.targets:
            raise unsupported("This model has no targets, so it serves only the token routes.", "model")
        candidates = generation_candidates(
            model.targets_for(context.downstream.headers, context.key), self._parsed.model
        )
        if context.recalled is not None and context.recalled.is_relayed:
            candidates = stored_responses.candidates_for(context.recalled.issuer, candidates)
        # A request that already waits may go on waiting, in case the maintenance ends in time.
        if candidates[0].capacity.is_drained and (context.ticket is None or context.ticket.waited is None):
            raise drained()
        attempts = max(model.settings.attempts - (context.attempt.calls if context.attempt else 0), 1)
        return RetryPlan(candidates, attempts, self._balancer(), context.client)

    async def prepare(self, candidate: Candidate) -> PreparedGeneration:
        reservation = self._context.reservation
        if reservation is not None and (candidate.target.fallback or reservation.fallback_shares):
            await reservation.admit_to_fallback(self._fallback_quotas(candidate))
        return await self._preparer.prepare(candidate)

    async def send(self, candidate: Candidate, prepared: PreparedGeneration, attempt: Attempt) -> bytes:
        context, backend, payload = self._context, candidate.backend, prepared.payload
        attempt.headers.update(prepared.headers)
        attempt.begin_call(candidate.backend, candidate.model, context.metrics)
        try:
            payload, response = await backend.repairer.call(
                backend.generate, payload, context.upstream_headers
            )
            if payload.repairs:
                prepared = _record_repairs(candidate, prepared, payload, attempt)
            if request_id := backend.request_id(response):
                attempt.headers["x-gateway-backend-request-id"] = request_id
            if payload.request.stream:
                unsent = await self._stream(response, prepared, attempt)
            else:
                unsent = await self._read(response, prepared, attempt)
        except BaseException as error:
            attempt.end_call(error, context.metrics)
            if isinstance(error, FailedAnswerError):
                attempt.usage = attempt.usage or error.usage or Usage()
            if attempt.usage is not None or isinstance(error, asyncio.CancelledError):
                await self._complete_usage(candidate, prepared, attempt)
            raise
        attempt.end_call(None, context.metrics)
        if attempt.stored_id is not None and payload.body.get("store") is not False:
            attempt.issuer = candidate.replica.name
        await self._complete_usage(candidate, prepared, attempt)
        return unsent

    async def _stream(self, response: HttpResponse, prepared: PreparedGeneration, attempt: Attempt) -> bytes:
        context, payload, codec = self._context, prepared.payload, None
        attempt.headers["content-type"] = _content_type(response, payload)
        try:
            codec = attempt.codec = payload.codec.stream(payload, prepared.exact_tokens)
            if context.checks_answer:
                # An error event can repeat the output so far, so a codec that has seen none writes it.
                attempt.codec, attempt.held = payload.codec.stream(payload, None), HeldStream(context)
                unsent = await attempt.held.read(response, codec, attempt)
            else:
                unsent = await StreamPump(context, attempt, response, codec).run()
        except BaseException as error:
            response.close()
            if codec and (codec.started or isinstance(error, asyncio.CancelledError)):
                attempt.response_model = codec.model
                attempt.usage = usage.of_stream(prepared, codec)
            raise
        attempt.response_model, attempt.stored_id = codec.model, codec.stored_id
        attempt.reported = codec.usage
        attempt.usage = usage.of_stream(prepared, codec)
        return unsent

    async def _read(self, response: HttpResponse, prepared: PreparedGeneration, attempt: Attempt) -> bytes:
        payload = prepared.payload
        try:
            body = await response.read(acquire=self._context.quota.acquire)
        except GatewayError as error:
            if error.fault == "request":  # The answer is whole, and the gateway has no room for it.
                attempt.usage = usage.of_dropped_answer(prepared, response.known_size)
            raise
        try:
            reply = await offload_if_large(len(body), payload.codec.reply, payload, body)
        except MALFORMED as error:
            raise malformed_answer(error) from None
        attempt.headers["content-type"] = _content_type(response, payload)
        attempt.response_model, attempt.stored_id = reply.model, reply.stored_id
        attempt.reported = reply.usage
        attempt.usage = usage.of_answer(self._endpoint, prepared, reply)
        return reply.body

    async def _complete_usage(
        self, candidate: Candidate, prepared: PreparedGeneration, attempt: Attempt
    ) -> None:
        """Make the one usage value that metrics, limits and cost all read."""
        if attempt.reported is not None and attempt.reported.input:
            candidate.target.pool.windows.follow(candidate.model)
            candidate.health.history.record_usage(attempt.reported)
            self._check_local_count(candidate, prepared, attempt.reported.input)
        if prepared.expected is not None:
            attempt.usage = usage.with_expected(attempt.usage, prepared.expected)
        elif attempt.usage is None or attempt.usage.input is None:
            attempt.usage = usage.with_prompt(attempt.usage, await self._preparer.prompt_tokens(prepared))
        if candidate.target.fallback and self._context.reservation is not None:
            self._context.reservation.record_fallback_usage(attempt.usage.total)
        attempt.cost = candidate.target.pricing.cost(prepared.payload, attempt.response_model, attempt.usage)

    def _fallback_quotas(self, candidate: Candidate) -> list[Quota]:
        key, fallback = self._context.key, candidate.target.fallback
        return key.quotas_on(fallback) if key is not None and fallback else []

    def _check_local_count(self, candidate: Candidate, prepared: PreparedGeneration, reported: int) -> None:
        if prepared.count is not None and (kind := prepared.count.checkable_as) is not None:
            counted = prepared.count.total
            candidate.target.sources.trust.record(kind, counted, reported)
            self._context.metrics.count_check(self._model.name, candidate.backend.name, counted == reported)

    def _balancer(self) -> Balancer:
        if (name := self._model.settings.balance) == "prefix":
            return partial(by_prefix, affinity=self._endpoint.affinity(self._parsed.body))
        return least_busy if name == "least_busy" else weighted


def _record_repairs(
    candidate: Candidate, prepared: PreparedGeneration, sent: Payload, attempt: Attempt
) -> PreparedGeneration:
    """Returns the request as it was sent. A count from before a repair is only an estimate of it."""
    for name in set(sent.repairs):
        candidate.backend.repairer.count(name)
    if MAX_OUTPUT_TOKENS in sent.repairs:
        attempt.headers["x-gateway-max-tokens"] = str(sent.max_tokens)
    if sent is prepared.payload or prepared.count is None:
        return replace(prepared, payload=sent)
    attempt.headers[SOURCE_HEADER] = "estimate"
    return replace(prepared, payload=sent, count=PromptCount(prepared.count.total, "estimate"))


def _content_type(response: HttpResponse, payload: Payload) -> str:
    """The backend's own spelling, if it names the type that the client is really getting."""
    expected = payload.codec.content_types(payload)
    sent = response.headers.get("content-type", "")
    is_plain = sent.isascii() and sent.isprintable() and "," not in sent
    return sent if sent.startswith(expected) and is_plain else expected[0]
