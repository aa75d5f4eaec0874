"""Counting a generation request's prompt for a target, or deciding that an estimate will do."""

from __future__ import annotations

import math
from functools import partial

from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.offload import offload_if_large
from gateway.core.tokens import Origin, Segment, Tokenized
from gateway.counting.counter import TokenCounter
from gateway.counting.estimate import estimate_fields
from gateway.counting.prompts import Prompts
from gateway.counting.trust import PromptKind, kind_of
from gateway.endpoints.base import GenerationEndpoint
from gateway.limits.estimate import longest_prompt
from gateway.pipeline.context import RequestContext
from gateway.protocols.payload import Payload
from gateway.protocols.request import Request
from gateway.routing.candidate import Candidate
from gateway.routing.catalog import Model

ESTIMATE_MARGIN = 2
"""The real count is seldom more than this many times the estimate."""
WORST_ESTIMATE_MARGIN = 4
"""The factor for a text of digits. It is used where an exact count is a cheap call to the engine."""
NEGLIGIBLE_SHARE = 1000
"""An estimate is good enough for a prompt that is this many times smaller than the key's limit or budget."""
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


class PromptCounter:
    """Made for one request. It counts each distinct payload once, and only where that can matter."""

    def __init__(
        self, context: RequestContext, endpoint: GenerationEndpoint, request: Request, model: Model
    ) -> None:
        self._context = context
        self._endpoint = endpoint
        self._request = request
        self._model = model
        self._counts: dict[object, PromptCount | None] = {}
        self.has_counted_batch = False

    async def count(self, candidate: Candidate, payload: Payload, window: int | None) -> PromptCount | None:
        """A source that fails or refuses leaves the count unknown, and the backend has the last word."""
        sources, request = candidate.target.sources, self._request
        key = (candidate.target.payload_key, sources.trust.distrusted)
        if key in self._counts:
            return self._counts[key]
        needs_exact = partial(self._needs_exact_count, candidate, payload, window)
        # A local count is always worth making, except for embeddings that no limit applies to.
        is_local = sources.tokenizer is not None and sources.tokenizer.is_local
        counts_locally = is_local and (self._context.is_metered or self._endpoint.output_field is not None)
        if not counts_locally and not await needs_exact(None):
            return None

        prompts = Prompts(request.body.size, partial(self._endpoint.prompts, payload), lambda: payload)
        headers = self._context.upstream_headers
        counter = TokenCounter(sources, candidate.backend, candidate.model, headers)
        counter.timeout, counter.max_remote_prompts = REMOTE_COUNT_TIMEOUT, MAX_REMOTE_PROMPTS
        try:
            results = await counter.count(prompts, "count", needs_exact if counts_locally else None)
            self.has_counted_batch |= len(results) > 1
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
        if window is None and not self._context.is_metered:
            return False  # There is nothing to compare the count with.
        if self._context.is_metered and local is None and candidate.target.sources.tokenizer is not None:
            return True  # The operator named a tokenizer, so limits use it.
        engine_can_count = candidate.backend.always_tokenizes
        limit = self._longest_prompt(candidate, payload)
        if engine_can_count and size * NEGLIGIBLE_SHARE >= limit:
            return True  # The call is cheap, and the prompt is a noticeable part of the limit.

        max_tokens = payload.max_tokens or 0
        room = limit - max_tokens * self._request.choices
        if window is not None:
            may_move_or_clamp = model.settings.clamp_max_tokens or len(model.targets) > 1
            room = min(room, window - (max_tokens if may_move_or_clamp else 0))
        if size < room:
            return False  # A token is at least a byte, so it fits.
        estimate = sum(result.count for result in local) if local else await self.estimate(payload)
        return estimate * (WORST_ESTIMATE_MARGIN if engine_can_count else ESTIMATE_MARGIN) >= room

    async def estimate(self, payload: Payload) -> int:
        return await offload_if_large(self._request.body.size, self._endpoint.estimate, payload)

    def _longest_prompt(self, candidate: Candidate, payload: Payload) -> float:
        """That the key's token limits and budgets could ever admit."""
        key, reservation = self._context.key, self._context.reservation
        if key is None or reservation is None:
            return math.inf
        size = self._request.body.size
        rates = candidate.target.pricing.highest_rates(payload, size) if key.has_budget else None
        return min((longest_prompt(share.quota, rates) for share in reservation.shares), default=math.inf)
