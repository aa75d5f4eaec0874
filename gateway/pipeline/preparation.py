"""Making a generation request ready for a target: its payload, its count, and whether it fits the window."""

from __future__ import annotations

import math
from functools import partial

from msgspec import Struct, field

from gateway.core.errors import GatewayError, context_length_exceeded, unsupported
from gateway.core.offload import offload_if_large
from gateway.core.tokens import Origin, Segment, Tokenized
from gateway.core.usage import Usage
from gateway.counting.counter import TokenCounter
from gateway.counting.estimate import estimate_fields
from gateway.counting.prompts import Prompts
from gateway.counting.trust import PromptKind, kind_of
from gateway.endpoints.base import GenerationEndpoint
from gateway.limits.estimate import UsageEstimate, longest_prompt
from gateway.limits.price import Rates, cost
from gateway.pipeline.cache_salt import with_team_salt
from gateway.pipeline.context import RequestContext
from gateway.pipeline.handler import PreparedRequest
from gateway.pipeline.hashing import hash_prompt
from gateway.protocols.payload import Payload
from gateway.protocols.request import Request
from gateway.routing.candidate import Candidate
from gateway.routing.catalog import Model, Target
from gateway.scheduling.prompt import HashedPrompt
from gateway.tokenization.source import SOURCE_HEADER

ESTIMATE_MARGIN = 2
"""The real count is seldom more than this many times the estimate."""
WORST_ESTIMATE_MARGIN = 4
"""The factor for a text of digits. It is used where an exact count is a cheap call to the engine."""
NEGLIGIBLE_SHARE = 1000
"""An estimate is good enough for a prompt that is this many times smaller than the key's limit or budget."""
COSTLY_BODY = 2**17
MAX_REMOTE_PROMPTS = 256
"""A larger batch is estimated, because each prompt would be a call."""
REMOTE_COUNT_TIMEOUT = 10.0
"""Seconds that a generation waits for a remote count, before it goes ahead on an estimate."""


class PromptCount(Struct):
    total: int
    origin: Origin
    longest: int = 0
    """The longest prompt of a batch."""
    exact_part: int = 0
    """What an estimate includes that was counted exactly."""
    checkable_as: PromptKind | None = None
    """Set for a local count that should equal the prompt tokens that the backend will report."""
    segments: list[Segment] | None = None
    """The first prompt's ids by a local tokenizer. They are kept only until the request is prepared."""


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
    """Made for one request. It translates and counts each distinct payload once."""

    def __init__(
        self, context: RequestContext, endpoint: GenerationEndpoint, request: Request, model: Model
    ) -> None:
        self._context = context
        self._endpoint = endpoint
        self._request = request
        self._model = model
        self._quotas = [share.quota for share in context.reservation.shares] if context.reservation else []
        self._is_metered = context.reservation is not None and context.reservation.meters_tokens
        self._has_budget = context.key is not None and context.key.has_budget
        request.clamps_max_tokens = model.settings.clamp_max_tokens
        request.caches_prompts = model.settings.cache_prompts
        self._salted = with_team_salt(request, context.key.team if context.key else None)
        self._was_costly = request.body.size >= COSTLY_BODY
        self._payloads: dict[str, Payload] = {}
        self._counts: dict[object, PromptCount | None] = {}
        self._hashed: dict[str, HashedPrompt] = {}

    async def prepare(self, candidate: Candidate) -> PreparedGeneration:
        request, target = self._request, candidate.target
        if not target.pricing.is_loaded:
            await target.pricing.load()
        if self._has_budget and target.pricing.rates(candidate.model) is None:
            raise _unpriced(candidate)
        if (payload := self._payloads.get(payload_key := target.payload_key)) is None:
            sent = self._salted if candidate.backend.takes_cache_salt else request
            arguments = (sent, candidate.model, target.settings.body)
            payload = await offload_if_large(request.body.size, candidate.backend.encode, *arguments)
            self._payloads[payload_key] = payload
        if self._is_metered:
            await offload_if_large(request.body.size, self._endpoint.check_meterable, payload)

        window = candidate.window
        if window is not None and self._endpoint.may_truncate(request.body):
            window = None
        count = await self._count(candidate, payload, window)
        prepared = PreparedGeneration(_NO_USAGE, was_costly=self._was_costly, payload=payload, count=count)
        if count is not None:
            prepared.headers = {"x-gateway-prompt-tokens": str(count.total), SOURCE_HEADER: count.origin}
        if window is not None:
            _fit(prepared, window, self._model.settings.clamp_max_tokens)
        if (cap := target.settings.max_output_tokens) is not None:
            _cap(prepared, cap)
        if not request.choices:
            prepared.expected = await self._expected_usage(candidate, payload)
        if self._is_metered:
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
            prepared.estimated_tokens = await self._estimate(prepared.payload)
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

    async def _count(self, candidate: Candidate, payload: Payload, window: int | None) -> PromptCount | None:
        """A source that fails or refuses leaves the count unknown, and the backend has the last word."""
        sources, request = candidate.target.sources, self._request
        key = (candidate.target.payload_key, sources.trust.distrusted)
        if key in self._counts:
            return self._counts[key]
        needs_exact = partial(self._needs_exact_count, candidate, payload, window)
        # A local count is always worth making, except for embeddings that no limit applies to.
        is_local = sources.tokenizer is not None and sources.tokenizer.is_local
        counts_locally = is_local and (self._is_metered or self._endpoint.output_field is not None)
        if not counts_locally and not await needs_exact(None):
            return None

        prompts = Prompts(request.body.size, partial(self._endpoint.prompts, payload), lambda: payload)
        headers = self._context.upstream_headers
        counter = TokenCounter(sources, candidate.backend, candidate.model, headers)
        counter.timeout, counter.max_remote_prompts = REMOTE_COUNT_TIMEOUT, MAX_REMOTE_PROMPTS
        try:
            results = await counter.count(prompts, "count", needs_exact if counts_locally else None)
            self._was_costly |= len(results) > 1
            count = await self._total(results, prompts, payload, counter)
            if count.checkable_as == "chats with images" and window and count.longest >= window:
                count = await self._confirmed(count, prompts, counter)
            count.segments = counter.local_segments
        except GatewayError:
            count = None
        self._counts[key] = count
        return count

    async def _confirmed(self, count: PromptCount, prompts: Prompts, counter: TokenCounter) -> PromptCount:
        """An engine may run with a limit on pixels, which a request refused here would never show."""
        try:
            (result,) = await counter.ask_backend(prompts, "count")
        except GatewayError:
            return count
        if result.count == count.total:
            return count
        counter.sources.trust.set_images_differ(True)
        return PromptCount(result.count, result.origin, result.count)

    async def _total(
        self, results: list[Tokenized], prompts: Prompts, payload: Payload, counter: TokenCounter
    ) -> PromptCount:
        count = PromptCount(0, results[0].origin)
        for result in results:
            count.total, count.longest = count.total + result.count, max(count.longest, result.count)
            if result.origin == "estimate":
                count.origin = "estimate"
        if uncounted := self._endpoint.uncounted_fields(payload):
            exact_part = 0 if count.origin == "estimate" else count.total
            more = await offload_if_large(prompts.size, estimate_fields, payload.body, uncounted)
            return PromptCount(count.total + more, "estimate", count.longest + more, exact_part)
        if counter.local_count == count.total and self._request.choices and len(results) == 1:
            (prompt,) = await prompts.queries()
            # Ids match whatever the tokenizer is, and a truncated prompt never does.
            if not isinstance(prompt, list) and not self._endpoint.may_truncate(self._request.body):
                count.checkable_as = kind_of(prompt)
        return count

    async def _needs_exact_count(
        self, candidate: Candidate, payload: Payload, window: int | None, local: list[Tokenized] | None
    ) -> bool:
        """Whether a wrong estimate could change what happens. `local` is a local tokenizer's estimate."""
        model, size = self._model, self._request.body.size
        if window is None and not self._is_metered:
            return False  # There is nothing to compare the count with.
        if self._is_metered and local is None and candidate.target.sources.tokenizer is not None:
            return True  # The operator named a tokenizer, so limits use it.
        engine_can_count = candidate.backend.always_tokenizes
        rates = self._rates(candidate, payload, size)
        limit = min((longest_prompt(quota, rates) for quota in self._quotas), default=math.inf)
        if engine_can_count and size * NEGLIGIBLE_SHARE >= limit:
            return True  # The call is cheap, and the prompt is a noticeable part of the limit.

        max_tokens = payload.max_tokens or 0
        room = limit - max_tokens * self._request.choices
        if window is not None:
            may_move_or_clamp = model.settings.clamp_max_tokens or len(model.targets) > 1
            room = min(room, window - (max_tokens if may_move_or_clamp else 0))
        if size < room:
            return False  # A token is at least a byte, so it fits.
        estimate = sum(result.count for result in local) if local else await self._estimate(payload)
        return estimate * (WORST_ESTIMATE_MARGIN if engine_can_count else ESTIMATE_MARGIN) >= room

    async def _estimate(self, payload: Payload) -> int:
        return await offload_if_large(self._request.body.size, self._endpoint.estimate, payload)

    async def _expected_usage(self, candidate: Candidate, payload: Payload) -> Usage | None:
        """Tokens are guessed only where the price depends on them."""
        expected = await offload_if_large(self._request.body.size, self._endpoint.expected_usage, payload)
        if expected is None or (
            (rates := candidate.target.pricing.rates(payload.model)) and rates.is_by_token
        ):
            return expected
        return Usage(estimated=expected.estimated, media=expected.media)

    async def _estimate_usage(self, prepared: PreparedGeneration, candidate: Candidate) -> UsageEstimate:
        prompt, choices = await self.prompt_tokens(prepared), self._request.choices
        max_output = prepared.payload.max_tokens if choices else 0
        is_exact, price = prepared.exact_tokens is not None, self._rates(candidate, prepared.payload, prompt)
        exact_part = prepared.count.exact_part if prepared.count else 0
        if others := self._context.other_max_tokens:  # Each other model may read and answer the prompt too.
            prompt *= 1 + len(others)
            if max_output:
                max_output += sum(maximum or max_output for maximum in others)
        other_usd = cost(price, prepared.expected or Usage()) if price else 0.0
        return UsageEstimate(prompt, is_exact, max_output, choices or 1, price, exact_part, other_usd)

    def _rates(self, candidate: Candidate, payload: Payload, prompt: int) -> Rates | None:
        return candidate.target.pricing.highest_rates(payload, prompt) if self._has_budget else None


_NO_USAGE = UsageEstimate()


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
