"""Making a generation request ready for a target: its payload, its count, and whether it fits the window."""

from __future__ import annotations

import math

from msgspec import field
from msgspec.structs import replace

from gateway.core.errors import GatewayError, context_length_exceeded, unsupported
from gateway.core.offload import offload_if_large
from gateway.core.usage import Usage
from gateway.endpoints.base import GenerationEndpoint
from gateway.limits.estimate import UsageEstimate
from gateway.limits.price import cost
from gateway.pipeline.cache_salt import with_team_salt
from gateway.pipeline.context import RequestContext
from gateway.pipeline.handler import PreparedRequest
from gateway.pipeline.hashing import hash_prompt
from gateway.pipeline.prompt_count import PromptCount, PromptCounter
from gateway.protocols.payload import Payload
from gateway.protocols.request import Request
from gateway.routing.candidate import Candidate
from gateway.routing.catalog import Model, Target
from gateway.scheduling.prompt import HashedPrompt
from gateway.tokenization.source import SOURCE_HEADER

COSTLY_BODY = 2**17
_NO_USAGE = UsageEstimate()


class PreparedGeneration(PreparedRequest, kw_only=True):
    payload: Payload
    count: PromptCount | None
    """None if no source counted it."""
    estimated_tokens: int | None = None
    """The estimate that stands in for `count`, once it has been needed."""
    headers: dict[str, str] = field(default_factory=dict)
    prompt: HashedPrompt | None = None
    """Set for `balance: tokens`."""
    expected: Usage | None = None
    """Set for audio and images, whose backends often report no usage."""

    @property
    def exact_tokens(self) -> int | None:
        return self.count.total if self.count and self.count.origin != "estimate" else None


class Preparer:
    """Made for one request. It translates each distinct payload once."""

    def __init__(
        self, context: RequestContext, endpoint: GenerationEndpoint, request: Request, model: Model
    ) -> None:
        self._context = context
        self._endpoint = endpoint
        self._request = request
        self._model = model
        self._has_budget = context.key is not None and context.key.has_budget
        request.clamps_max_tokens = model.settings.clamp_max_tokens
        request.caches_prompts = model.settings.cache_prompts
        self._salted = with_team_salt(request, context.key.team if context.key else None)
        self._payloads: dict[str, Payload] = {}
        self._counter = PromptCounter(context, endpoint, request, model)
        self._hashed: dict[str, HashedPrompt] = {}

    async def prepare(self, candidate: Candidate) -> PreparedGeneration:
        request, target = self._request, candidate.target
        if not target.pricing.is_loaded:
            await target.pricing.load()
        if self._has_budget and target.pricing.rates(candidate.model) is None:
            raise _unpriced(candidate)
        if (payload := self._payloads.get(payload_key := target.payload_key)) is None:
            sent = self._salted if candidate.backend.takes_cache_salt else request
            if target.fallback:
                sent = _for_fallback(sent, target)
            arguments = (sent, candidate.model, target.settings.body)
            payload = await offload_if_large(request.body.size, candidate.backend.encode, *arguments)
            self._payloads[payload_key] = payload
        if self._context.is_metered:
            await offload_if_large(request.body.size, self._endpoint.check_meterable, payload)

        window = candidate.window
        if window is not None and self._endpoint.may_truncate(request.body):
            window = None
        count = await self._counter.count(candidate, payload, window)
        was_costly = request.body.size >= COSTLY_BODY or self._counter.has_counted_batch
        prepared = PreparedGeneration(_NO_USAGE, was_costly=was_costly, payload=payload, count=count)
        if count is not None:
            prepared.headers = {"x-gateway-prompt-tokens": str(count.total), SOURCE_HEADER: count.origin}
        if window is not None:
            _fit(prepared, window, payload.request.clamps_max_tokens)
        if (cap := target.settings.max_output_tokens) is not None:
            _cap(prepared, cap)
        if self._endpoint.has_media_usage:
            prepared.expected = await self._expected_usage(candidate, payload)
        if self._context.is_metered:
            prepared.estimate = await self._estimate_usage(prepared, candidate)
        if self._model.settings.balance == "tokens":
            prepared.prompt = await self._hash(target, prepared)

        if count is not None:
            count.segments = None
        request.body.drop_decoded()
        self._salted.body.drop_decoded()
        prepared.payload.body.drop_decoded()
        return prepared

    async def prompt_tokens(self, prepared: PreparedGeneration) -> int:
        """The count or, without one, an estimate."""
        if prepared.count is not None:
            return prepared.count.total
        if prepared.estimated_tokens is None:
            prepared.estimated_tokens = await self._counter.estimate(prepared.payload)
        return prepared.estimated_tokens

    async def _hash(self, target: Target, prepared: PreparedGeneration) -> HashedPrompt:
        if (prompt := self._hashed.get(target.payload_key)) is None:
            segments = prepared.count.segments if prepared.count else None
            hasher = self._context.snapshot.scheduler.hasher
            prompt = await hash_prompt(self._endpoint, prepared.payload, target, segments, hasher)
            if prompt is None or self._request.prompts > 1:
                blocks = prompt.blocks if prompt else []
                prompt = HashedPrompt(await self.prompt_tokens(prepared), blocks, shows_cache=False)
            self._hashed[target.payload_key] = prompt
        return prompt

    async def _expected_usage(self, candidate: Candidate, payload: Payload) -> Usage:
        """Tokens are guessed only where the price depends on them."""
        expected = await offload_if_large(self._request.body.size, self._endpoint.expected_usage, payload)
        if (rates := candidate.target.pricing.rates(payload.model)) and rates.is_by_token:
            return expected
        return Usage(estimated=expected.estimated, media=expected.media)

    async def _estimate_usage(self, prepared: PreparedGeneration, candidate: Candidate) -> UsageEstimate:
        prompt, choices = await self.prompt_tokens(prepared), self._request.choices
        max_output = prepared.payload.max_tokens if choices else 0
        is_exact = prepared.exact_tokens is not None
        price = candidate.target.pricing.highest_rates(prepared.payload, prompt) if self._has_budget else None
        exact_part = prepared.count.exact_part if prepared.count else 0
        if others := self._context.other_max_tokens:  # Each other model may read and answer the prompt too.
            prompt *= 1 + len(others)
            if max_output:
                max_output += sum(maximum or max_output for maximum in others)
        other_usd = cost(price, prepared.expected or Usage()) if price else 0.0
        return UsageEstimate(prompt, is_exact, max_output, choices or 1, price, exact_part, other_usd)


def _for_fallback(request: Request, target: Target) -> Request:
    """What the fallback model asks for is added to what the first one does."""
    return replace(
        request,
        clamps_max_tokens=request.clamps_max_tokens or target.clamps_max_tokens,
        caches_prompts=request.caches_prompts or target.caches_prompts,
    )


def _unpriced(candidate: Candidate) -> GatewayError:
    target = f"{candidate.model[:200]!r} on the backend {candidate.backend.name!r}"
    return unsupported(
        f"This key has a budget, and the gateway has no price for {target}. Set `price`.", "model"
    )


def _cap(prepared: PreparedGeneration, cap: int) -> None:
    """A target whose model can generate all of the client's maximum is preferred."""
    payload = prepared.payload
    if (payload.max_tokens or 0) > cap:
        prepared.max_tokens_overflows |= payload.request.maximum() < math.inf
        prepared.payload = payload.capped_at(cap)
        if prepared.payload is not payload:
            prepared.headers["x-gateway-max-tokens"] = str(cap)


def _fit(prepared: PreparedGeneration, window: int, may_clamp: bool) -> None:
    """Only an exact count can show that a prompt does not fit."""
    count, max_tokens = prepared.count, prepared.payload.max_tokens or 0
    if count is None or count.origin == "estimate":
        prepared.max_tokens_overflows = max_tokens >= window
        return
    if count.longest >= window:
        raise context_length_exceeded(count.longest, window)
    prepared.max_tokens_overflows = count.longest + max_tokens > window
    if prepared.max_tokens_overflows and may_clamp:
        prepared.payload = prepared.payload.with_max_tokens(window - count.longest)
        prepared.headers["x-gateway-max-tokens"] = str(window - count.longest)
