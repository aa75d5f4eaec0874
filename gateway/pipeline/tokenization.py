"""Answering a token route from a model's tokenizer, engine or provider."""

from typing import Any

import msgspec

from gateway.core.errors import GatewayError, drained
from gateway.core.offload import offload_if_large
from gateway.core.usage import Usage
from gateway.counting.counter import TargetSources, TokenCounter
from gateway.endpoints.base import ParsedRequest, TokenAnswer, TokenEndpoint
from gateway.limits.estimate import UsageEstimate
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.context import RequestContext
from gateway.pipeline.handler import Handler, PreparedRequest
from gateway.routing.candidate import Candidate, token_candidates
from gateway.routing.catalog import Model
from gateway.routing.retry_plan import RetryPlan
from gateway.scheduling.balance import weighted
from gateway.tokenization.source import SOURCE_HEADER

_USES_NO_TOKENS = PreparedRequest(UsageEstimate())


class TokenHandler(Handler[PreparedRequest]):
    def __init__(
        self, context: RequestContext, endpoint: TokenEndpoint[Any], parsed: ParsedRequest[Any], model: Model
    ) -> None:
        self._context = context
        self._endpoint = endpoint
        self._parsed = parsed
        self._model = model
        self._is_drained = False

    def plan(self) -> RetryPlan:
        model, candidates = self._model, []
        if model.targets:
            candidates = token_candidates(
                model.targets_for(self._context.downstream.headers, self._context.key), self._parsed.model
            )
            self._is_drained = not candidates
        return RetryPlan(candidates, model.settings.attempts, weighted)

    async def prepare(self, candidate: Candidate) -> PreparedRequest:
        return _USES_NO_TOKENS

    async def send(self, candidate: Candidate, prepared: PreparedRequest, attempt: Attempt) -> bytes:
        target, metrics = candidate.target, self._context.metrics
        counter = self._counter(target.sources, candidate)
        if target.sources.tokenizer is not None:
            return await self._encode(await self._endpoint.answer(self._parsed.content, counter), attempt)

        failure: BaseException | None = None
        attempt.begin_call(candidate.backend, candidate.model, metrics)
        try:
            answer = await self._endpoint.answer(self._parsed.content, counter)
        except BaseException as error:
            failure = error
            raise
        finally:
            attempt.called_backend = counter.called_backend
            attempt.end_call(failure, metrics)
            del failure  # Its traceback refers to this frame.
        return await self._encode(answer, attempt)

    async def answer_without_target(self, failure: GatewayError) -> bytes:
        """From the tokenizer of a model that has no targets, or else as the endpoint's estimate."""
        content, size = self._parsed.content, self._parsed.body.size
        try:
            if self._model.targets:
                raise drained() if self._is_drained else failure
            answer = await self._endpoint.answer(content, self._counter(self._model.sources, None))
        except GatewayError as error:
            answer = await offload_if_large(size, self._endpoint.fall_back, content, error)
        return await self._encode(answer, self._context.begin_attempt())

    def _counter(self, sources: TargetSources, candidate: Candidate | None) -> TokenCounter:
        context = self._context
        counter = TokenCounter(sources, None, self._parsed.model, context.upstream_headers)
        counter.window = self._model.settings.context_window
        counter.max_text = context.snapshot.config.server.max_body
        if candidate is not None:
            counter.backend, counter.model = candidate.backend, candidate.model
            counter.window = candidate.window
            counter.edits = candidate.target.settings.body
        return counter

    async def _encode(self, answer: TokenAnswer, attempt: Attempt) -> bytes:
        count = sum(result.count for result in answer.results)
        if answer.results:
            attempt.tokenized, attempt.usage = answer.results, Usage(input=count)
            attempt.headers = {"x-gateway-prompt-tokens": str(count), SOURCE_HEADER: answer.results[0].origin}
        body = await offload_if_large(count, msgspec.json.encode, answer.json)
        self._context.quota.acquire(len(body))
        return body
