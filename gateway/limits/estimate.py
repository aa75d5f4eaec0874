"""What a request may use, and so how much it has to reserve."""

from math import inf

from msgspec import Struct

from gateway.auth.quota import Quota
from gateway.limits.price import Rates, highest_cost

DEFAULT_OUTPUT = 1024
"""Reserved for each choice of a request that names no maximum."""

MAX_TOKENS = 10**15
"""Larger amounts count as this, which is exact in the doubles that Redis scripts calculate with."""


class UsageEstimate(Struct, frozen=True, gc=False):
    """The default is a request that uses no tokens."""

    prompt: int = 0
    """For the whole request."""
    exact: bool = True
    """False when `prompt` is a guess."""
    max_output: int | None = 0
    """For each choice. None when the request has no maximum."""
    choices: int = 1
    price: Rates | None = None
    min_prompt: int = 0
    """The part of a guessed prompt that was counted exactly."""
    other_usd: float = 0.0
    """What it will cost besides these tokens: by request, or for its images or audio."""


class ReserveRequest(Struct, gc=False):
    """Refused unless the minimums are available. Otherwise granted what is available, up to the maximums."""

    requests: int
    """1 on admission, and 0 when an admitted request reserves more."""
    min_tokens: int = 0
    max_tokens: int = 0
    min_usd: float = 0.0
    max_usd: float = 0.0
    admitted_at: float = 0.0
    """If set, a refusal takes the request that was admitted then out of the request window."""


def to_reserve(quota: Quota, estimate: UsageEstimate) -> ReserveRequest:
    """A guess may be too high, so its minimum is capped at the limit. Otherwise it could never be served."""
    prompt, output = estimate.prompt, estimate.max_output
    max_output = min((DEFAULT_OUTPUT if output is None else output) * estimate.choices, MAX_TOKENS)
    min_output = min(max_output, 1) if output is None else max_output
    min_prompt = prompt if estimate.exact else estimate.min_prompt

    request = ReserveRequest(0)
    if (limit := quota.limits.tokens_per_minute) is not None:
        request.min_tokens = max(min(prompt + min_output, limit), min_prompt + min_output)
        request.max_tokens = prompt + max_output
    if quota.budget is not None and (price := estimate.price) is not None:
        capped = min(highest_cost(price, prompt, min_output) + estimate.other_usd, quota.budget.usd)
        request.min_usd = max(capped, highest_cost(price, min_prompt, min_output))
        request.max_usd = highest_cost(price, prompt, max_output) + estimate.other_usd
    return request


def longest_prompt(quota: Quota, price: Rates | None) -> float:
    """The tokens that would take up its whole token limit, or its whole budget."""
    limit = quota.limits.tokens_per_minute or inf
    if quota.budget is None or price is None or not (usd_per_token := highest_cost(price, 1, 0)):
        return limit
    return min(limit, quota.budget.usd / usd_per_token)
