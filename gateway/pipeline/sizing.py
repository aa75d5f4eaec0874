"""Making a request ready for one target: its payload, its count, and whether it fits the window."""

from __future__ import annotations

import asyncio
import contextlib
import math

from msgspec import Struct

from gateway.config.schema import Price
from gateway.core.batch import map_bounded
from gateway.core.errors import GatewayError, context_length_exceeded, unsupported
from gateway.core.offload import LARGE_BODY, offload_if_large
from gateway.core.tokens import Origin, Tokenized
from gateway.counting.counter import Counter
from gateway.counting.prompts import Prompt, guess, prompts
from gateway.counting.source import SOURCE_HEADER, TokenSource
from gateway.counting.trust import Kind, kind_of
from gateway.limits.claim import Demand, longest_prompt
from gateway.pipeline.call import Call
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.routing.route import Route

GUESS_MARGIN = 2
"""A guess is seldom more than this many times too low..."""
SAFE_GUESS_MARGIN = 4
"""...and never more than this, as on digits. It applies where a count is a cheap call to the engine."""
NEGLIGIBLE_SHARE = 1000
"""A guess is good enough for a prompt that is this many times smaller than the key's limit or budget."""
MAX_REMOTE_PROMPTS = 256
"""Each is a call, made before any limit has had its say."""
REMOTE_PATIENCE = 10.0
"""Seconds that a generation waits for a remote count, before it goes ahead on a guess."""
_SMALL_BODY = 4096


class Count(Struct):
    each: list[int]
    """One per prompt."""
    origin: Origin


class Job(Struct):
    payload: Payload
    price: Price | None
    max_tokens: int | None
    """For each choice. Embeddings have none, and so 0."""
    count: Count | None = None
    local_tokens: int | None = None
    """What the local tokenizer was sure of, to be checked against the backend's usage."""
    kind: Kind = "prompts"
    is_tight: bool = False
    """The prompt fits, but not with all of `max_tokens`."""
    headers: dict[str, str] = {}

    @property
    def exact_prompt_tokens(self) -> int | None:
        return sum(self.count.each) if self.count and self.count.origin != "estimate" else None

    def prompt_tokens(self) -> int | None:
        """For the books, which cannot wait for a thread: a large prompt that nobody counted is unknown."""
        if self.count is None and self.payload.request.body.size > 4 * LARGE_BODY:
            return None
        return sum((self.count or _guess(self.payload)).each)

    def demand(self) -> Demand:
        if (count := self.count) is None:
            return Demand()
        choices = self.payload.request.choices or 1
        return Demand(sum(count.each), count.origin != "estimate", self.max_tokens, choices, self.price)


async def prepare(call: Call, request: Request, route: Route) -> Job:
    """Raises if the target cannot serve the request. Only an exact count can show that it does not fit."""
    target, size = route.target, request.body.size
    payload = await offload_if_large(size, route.backend.encode, request, route.model, target.settings.body)
    job = Job(payload, target.settings.price, payload.max_tokens if request.choices else 0)
    tokenizer = target.sources.tokenizer
    is_metered = call.key is not None and call.key.meters_tokens
    if is_metered and request.api is Api.RESPONSES and payload.body.get("background"):
        raise unsupported(
            "A background response reports no usage, and this key's use is limited.", "background"
        )
    if tokenizer is not None and (is_metered or (tokenizer.is_local and request.choices)):
        await _count_with(tokenizer, job, call, route)

    window = None if _may_be_truncated(request) else route.window
    if job.exact_prompt_tokens is None and await _needs_exact_count(job, window, call, route):
        await _count_exactly(job, call, route)
    if window is not None:
        _fit(job, window, call.model.settings.clamp_max_tokens)

    if job.count is not None:
        job.headers["x-gateway-prompt-tokens"] = str(sum(job.count.each))
        job.headers[SOURCE_HEADER] = job.count.origin
    elif is_metered:
        job.count = _guess(payload) if size < LARGE_BODY else await offload_if_large(size, _guess, payload)
    request.body.drop_decoded()
    job.payload.body.drop_decoded()
    return job


async def _count_with(source: TokenSource, job: Job, call: Call, route: Route) -> None:
    """A tokenizer that fails or refuses leaves the count unknown: the backend has the last word."""
    payload = job.payload

    async def count(prompt: Prompt) -> Tokenized:
        if isinstance(prompt, list):
            return Tokenized(count=len(prompt), origin="local")
        return await source.count(prompt, route.model, call.upstream_headers)

    try:
        batch = await offload_if_large(payload.request.body.size, prompts, payload)
        if not batch or (len(batch) > MAX_REMOTE_PROMPTS and not source.is_local):
            return
        counting = map_bounded(count, batch)
        results = await (counting if source.is_local else asyncio.wait_for(counting, REMOTE_PATIENCE))
    except (GatewayError, TimeoutError):
        return
    job.count = Count([result.count for result in results], results[0].origin)
    if payload.body.get("suffix"):
        job.count.origin = "estimate"
    if source.is_local and job.count.origin == "local":
        job.kind = kind_of(batch[0])
        is_one_text = len(batch) == 1 and type(batch[0]) is not list  # Ids match whatever the tokenizer.
        if is_one_text and payload.request.choices and not _may_be_truncated(payload.request):
            job.local_tokens = results[0].count
        if job.kind in route.target.sources.trust.distrusted:
            job.count.origin = "estimate"


async def _needs_exact_count(job: Job, window: int | None, call: Call, route: Route) -> bool:
    """Whether a wrong guess could change what happens to the request."""
    payload, model, is_cheap = job.payload, call.model, route.backend.always_tokenizes
    size, limit = payload.request.body.size, longest_prompt(call.key, job.price) if call.key else math.inf
    if is_cheap and size * NEGLIGIBLE_SHARE >= limit:
        return True
    window_room, limit_room = math.inf, limit - (job.max_tokens or 0) * payload.request.choices
    if window is not None:
        may_move_or_clamp = model.settings.clamp_max_tokens or len(model.targets) > 1
        window_room = window - ((job.max_tokens or 0) if may_move_or_clamp else 0)
    if size < window_room and size < limit_room:  # A token is at least a byte.
        return False
    each = (job.count or await offload_if_large(size, _guess, payload)).each
    margin = SAFE_GUESS_MARGIN if is_cheap else GUESS_MARGIN
    return max(each) * margin >= window_room or sum(each) * margin >= limit_room


def _fit(job: Job, window: int, may_clamp: bool) -> None:
    if job.count is None or job.count.origin == "estimate":
        job.is_tight = (job.max_tokens or 0) >= window
        return
    longest = max(job.count.each)
    if longest >= window:
        raise context_length_exceeded(longest, window)
    if longest + (job.max_tokens or 0) > window:
        job.is_tight = True
        if may_clamp:
            job.max_tokens = window - longest
            job.payload = job.payload.with_max_tokens(job.max_tokens)
            job.headers["x-gateway-max-tokens"] = str(job.max_tokens)


async def _count_exactly(job: Job, call: Call, route: Route) -> None:
    sources, payload = route.target.sources, job.payload
    if sources.tokenizer is not None and not sources.tokenizer.is_local:
        await _count_with(sources.tokenizer, job, call, route)
    elif route.backend.can_count(payload):
        counter = Counter(sources, route.backend, route.model, None, call.upstream_headers, None)
        with contextlib.suppress(GatewayError, TimeoutError):
            async with asyncio.timeout(REMOTE_PATIENCE):
                result = await counter.ask_backend(payload.request, payload, "count")
            job.count = Count([result.count], result.origin)
    elif (engine := sources.engine_of(route.backend)) is not None:
        await _count_with(engine, job, call, route)


def _guess(payload: Payload) -> Count:
    """A small body has no room for media, so its length says as much as reading it would."""
    size = payload.request.body.size
    each = [guess(prompt) for prompt in prompts(payload)] if size > _SMALL_BODY else None
    return Count(each or [size // 4], "estimate")


def _may_be_truncated(request: Request) -> bool:
    """The client let the backend cut the prompt. Embeddings are cut or split by each backend's own rules."""
    body = request.body
    return (
        request.api is Api.EMBEDDINGS
        or body.get("truncate_prompt_tokens") is not None
        or body.get("truncation") == "auto"
    )
