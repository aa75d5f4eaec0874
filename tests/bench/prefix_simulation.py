"""How much of each prompt the balancers find in a replica's cache, and how evenly they spread the load.

Run: python -m tests.bench.prefix_simulation

The gateway's own `affinity` and balancers route real request bodies. The replicas are a model: each keeps
whole messages in a least-recently-used cache, and takes longer for tokens that it has not cached.
"""

import heapq
import json
import math
import random
from collections import OrderedDict
from dataclasses import dataclass
from statistics import mean

from gateway.endpoints.generation import CHAT
from gateway.protocols.request import Api, Request
from gateway.scheduling.balance import by_prefix, least_busy, weighted
from gateway.wire.json_object import JsonObject

REPLICAS, GATEWAYS = 8, 2
CACHE_TOKENS = 150_000
SYSTEM_PROMPTS = {"support": 2000, "coding": 1200, "search": 600, "chat": 300}
POPULARITY = [60, 20, 15, 5]
PREFILL_PER_SECOND, DECODE_PER_SECOND = 5000, 50
MEAN_THINKING_SECONDS = 10

BALANCERS = {
    "prefix": lambda views, request: by_prefix(views, CHAT.affinity(request.body)),
    "least_busy": lambda views, request: least_busy(views),
    "weighted": lambda views, request: weighted(views),
}


@dataclass
class View:
    """A replica as one gateway sees it, which is without the other's requests."""

    id: str
    weight: float = 1.0
    in_flight: int = 0


class Replica:
    def __init__(self, capacity):
        self.capacity, self.size, self.cache = capacity, 0, OrderedDict()
        self.busy_seconds = self.requests = 0

    def serve(self, prompt, answer):
        """The prompt's cached tokens. A message is (text, tokens), and follows only one history."""
        cached = 0
        for text, tokens in prompt:
            if text not in self.cache:
                break
            cached += tokens
        for text, tokens in reversed([*prompt, answer]):  # As in engines, a conversation's end goes first.
            self.size += tokens - self.cache.pop(text, 0)
            self.cache[text] = tokens
        while self.size > self.capacity:
            self.size -= self.cache.popitem(last=False)[1]
        return cached


@dataclass
class Result:
    cached_share: float
    peak_requests: float
    peak_busy_time: float
    """The busiest replica's, as a multiple of the mean."""


def conversations(count, per_second, seed):
    """Each as its start, its messages, and every turn's pause before it and gateway."""
    chance, start = random.Random(seed), 0.0
    for number in range(count):
        start += chance.expovariate(per_second)
        messages, turns = chance.choices(list(SYSTEM_PROMPTS.items()), POPULARITY), []
        for turn in range(chance.randint(2, 12)):
            messages.append((f"question {turn} of {number}", chance.randint(30, 600)))
            messages.append((f"answer {turn} of {number}", chance.randint(50, 500)))
            turns.append((chance.expovariate(1 / MEAN_THINKING_SECONDS), chance.randrange(GATEWAYS)))
        yield start, messages, turns


def chat_request(prompt):
    roles = ["system", *["user", "assistant"] * len(prompt)]
    messages = [{"role": role, "content": text} for role, (text, _) in zip(roles, prompt, strict=False)]
    return Request(Api.CHAT, JsonObject.parse(json.dumps({"messages": messages}).encode()))


def simulate(balance, count=3000, per_second=2.0, seed=0, replicas=REPLICAS, capacity=CACHE_TOKENS):
    random.seed(seed)
    fleet = {f"10.0.0.{number}:8000": Replica(capacity) for number in range(replicas)}
    gateways = [[View(address) for address in fleet] for _ in range(GATEWAYS)]
    talks = list(conversations(count, per_second, seed))
    # An event with a view ends the request on it; one without begins a turn.
    events = [(start, number, 0, None) for number, (start, _, _) in enumerate(talks)]
    cached_tokens = prompt_tokens = 0
    while events:
        now, number, turn, view = heapq.heappop(events)
        _, messages, turns = talks[number]
        if view is not None:
            view.in_flight -= 1
            if turn + 1 < len(turns):
                heapq.heappush(events, (now + turns[turn + 1][0], number, turn + 1, None))
            continue
        prompt, answer = messages[: 2 * turn + 2], messages[2 * turn + 2]
        view = BALANCERS[balance](gateways[turns[turn][1]], chat_request(prompt))
        view.in_flight += 1
        replica, tokens = fleet[view.id], sum(tokens for _, tokens in prompt)
        cached = replica.serve(prompt, answer)
        seconds = (tokens - cached) / PREFILL_PER_SECOND + answer[1] / DECODE_PER_SECOND
        replica.requests += 1
        replica.busy_seconds += seconds
        cached_tokens, prompt_tokens = cached_tokens + cached, prompt_tokens + tokens
        heapq.heappush(events, (now + seconds, number, turn, view))
    requests, busy = [r.requests for r in fleet.values()], [r.busy_seconds for r in fleet.values()]
    return Result(cached_tokens / prompt_tokens, max(requests) / mean(requests), max(busy) / mean(busy))


def ideal(**workload):
    """The cached share of one replica whose cache has no bound."""
    return simulate("weighted", replicas=1, capacity=math.inf, **workload).cached_share


def main():
    print("| Conversations/s | Balance | Cached share | Of the ideal | Peak requests | Peak busy time |")
    print("|---|---|---|---|---|---|")
    for per_second in (0.5, 2.0):
        best = ideal(per_second=per_second)
        for balance in BALANCERS:
            result = simulate(balance, per_second=per_second)
            print(
                f"| {per_second:g} | `{balance}` | {result.cached_share:.1%} "
                f"| {result.cached_share / best:.1%} | {result.peak_requests:.2f} "
                f"| {result.peak_busy_time:.2f} |"
            )


if __name__ == "__main__":
    main()
