"""How much a request has to reserve."""

from __future__ import annotations

from math import inf

from msgspec import Struct

from gateway.auth.keys import Key
from gateway.config.schema import Price
from gateway.limits.price import highest_cost

DEFAULT_OUTPUT = 1024
"""Reserved for each choice of a request that names no maximum."""

MAX_TOKENS = 10**15
"""Larger amounts count as this, which is exact in the doubles that Redis scripts calculate with."""


class Demand(Struct, frozen=True, gc=False):
    """What a request may use. The default is a request that uses no tokens."""

    prompt: int = 0
    """For the whole request."""
    exact: bool = True
    """False when `prompt` is an estimate."""
    max_output: int | None = 0
    """For each choice; None when the request has no maximum."""
    choices: int = 1
    price: Price | None = None


class Claim(Struct, gc=False):
    """What to reserve: the least that admits the request, and the most that it takes if there is room."""

    requests: int
    """1 on admission, and 0 when a request that is under way needs more."""
    least_tokens: int = 0
    most_tokens: int = 0
    least_usd: float = 0.0
    most_usd: float = 0.0


def longest_prompt(key: Key, price: Price | None) -> float:
    """The tokens that would take up the key's whole token limit, or its whole budget."""
    limit = key.limits.tokens_per_minute or inf
    if key.budget is None or price is None or not (usd_per_token := highest_cost(price, 1, 0)):
        return limit
    return min(limit, key.budget.usd / usd_per_token)


def claim_for(key: Key, demand: Demand) -> Claim:
    output, prompt = demand.max_output, demand.prompt
    most_output = (DEFAULT_OUTPUT if output is None else output) * demand.choices
    if most_output > MAX_TOKENS:
        most_output = MAX_TOKENS
    least_output = 1 if output is None and most_output else most_output

    if (limit := key.limits.tokens_per_minute) is None:
        claim = Claim(1)
    elif demand.exact or prompt + least_output <= limit:
        claim = Claim(1, prompt + least_output, prompt + most_output)
    else:  # A guess must not refuse a request for ever.
        claim = Claim(1, max(limit, least_output), prompt + most_output)

    if key.budget is not None and (price := demand.price) is not None:
        claim.least_usd = highest_cost(price, prompt, least_output)
        claim.most_usd = highest_cost(price, prompt, most_output)
        if claim.least_usd > key.budget.usd and not demand.exact:
            claim.least_usd = max(key.budget.usd, highest_cost(price, 0, least_output))
    return claim
