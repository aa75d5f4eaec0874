"""`balance: tokens`: the replica where a request's first token comes soonest, and delays the others least.

The cost of a replica is in tokens of prefill, so that it holds for any hardware:

    prefill ahead of the request
    + its new tokens x (1 + 0.3 x the running requests, which all stall while those are prefilled)
    + 0.03 x the context that is being decoded, which slows every step
    + 0.5 x the KV cache that would be in use beyond three quarters, where cached prompts start to be evicted
"""

import random
from collections.abc import Sequence
from typing import Literal, TypeAlias

from gateway.scheduling.balance import by_hash
from gateway.scheduling.blocks import BLOCK_TOKENS
from gateway.scheduling.choice import C, Choice
from gateway.scheduling.prompt import HashedPrompt
from gateway.scheduling.replica_state import ASSUMED_CACHE_TOKENS

STALL = 0.3
CONTEXT = 0.03
KV_PRESSURE = 0.5
KV_COMFORTABLE = 0.75
OTHER_REQUEST_TOKENS = 2048
"""What a request that bypassed the gateway is taken to have, since engines only count them."""

PeerKnowledge: TypeAlias = Literal["shared", "unshared", "none seen"]
"""Whether other processes use these replicas, and if so whether this one hears what they do."""


def by_tokens(choices: Sequence[C], now: float, peers: PeerKnowledge) -> C:
    if len(choices) == 1:
        return choices[0]
    mean_weight = sum(choice.weight for choice in choices) / len(choices)
    prompt, continuation = choices[0].prompt, choices[0].continuation
    home, cached_at_home, cost_of_moving_a_token = None, 0, 0.0

    # Processes that share nothing still agree on a conversation's home: the replica its opening hashes to.
    if peers != "shared" and (outline := prompt.outline) is not None:
        if outline.answers and not (continuation and continuation.is_next):
            # Another process may have served the last turn, and would have sent it there.
            home = by_hash(choices, outline.opening)
            cached_at_home = prompt.tokens * outline.answers[-1] // len(outline.messages)
        elif not outline.answers and peers == "unshared":
            # Another process may serve the next turn there, and would have to prefill this one again.
            home = by_hash(choices, outline.opening)
            cost_of_moving_a_token = 1 + STALL * home.state.running

    costs = []
    for choice in choices:
        cached, held_blocks = match(choice)
        new = choice.prompt.tokens - (max(cached, cached_at_home) if choice is home else cached)
        cost = _cost(choice, new, held_blocks, mean_weight / choice.weight, now)
        costs.append(cost if choice is home else cost + new * cost_of_moving_a_token)
    least = min(costs)
    best = [choice for choice, cost in zip(choices, costs, strict=True) if cost == least]
    return best[0] if len(best) == 1 else by_hash(best, _affinity(prompt))


def match(choice: Choice) -> tuple[int, int]:
    """How many tokens of the prompt the replica is believed to have, and how many blocks are in use there."""
    blocks, held = choice.state.cache.match(choice.prompt.blocks)
    if choice.continuation is None:
        return blocks * BLOCK_TOKENS, held
    return choice.continuation.cached_on(choice.state.id, blocks), held


def _cost(choice: Choice, new: int, held_blocks: int, load_factor: float, now: float) -> float:
    state = choice.state
    ahead = state.prefill.tokens_left(now) + state.other_waiting * OTHER_REQUEST_TOKENS
    running = state.running + state.other_running
    context = state.context_tokens + state.other_running * OTHER_REQUEST_TOKENS
    kv_tokens = state.kv_tokens_with(choice.prompt, held_blocks) + state.other_kv_tokens
    pressure = max(kv_tokens - KV_COMFORTABLE * (state.cache_tokens or ASSUMED_CACHE_TOKENS), 0)
    return new + (ahead + new * STALL * running + CONTEXT * context) * load_factor + KV_PRESSURE * pressure


def _affinity(prompt: HashedPrompt) -> bytes:
    if prompt.outline is not None:
        return prompt.outline.opening
    return prompt.blocks[0].to_bytes(4) if prompt.blocks else random.randbytes(4)
