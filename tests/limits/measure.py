"""The CPU time that limits and `prefix` add to a request. Run: python -m tests.limits.measure"""

import asyncio
import json
import tempfile
import time

import uvloop

from gateway.config.schema import StoreSettings
from gateway.endpoints.generation import CHAT
from gateway.limits.estimate import UsageEstimate
from gateway.limits.limiter import Limiter
from gateway.protocols.request import Api, Request
from gateway.scheduling.balance import by_prefix
from gateway.wire.json_object import JsonObject
from tests.bench.prefix_simulation import View
from tests.support.limits import key, reserve, settle
from tests.support.redis import RedisServer


async def report(name, action, rounds, at_once=1):
    """Prints the best of seven runs, since other work on the machine only ever adds."""

    async def client():
        for _ in range(rounds):
            await action()

    runs = []
    for _ in range(7):
        start = time.process_time()
        await asyncio.gather(*(client() for _ in range(at_once)))
        runs.append(time.process_time() - start)
    print(f"{name}: {min(runs) / rounds / at_once * 1e6:.1f} microseconds")


def limited_request(limiter):
    team = key(requests_per_minute=10**9, tokens_per_minute=10**12, concurrent=1000)

    async def action():
        reservation = await reserve(limiter, team, UsageEstimate(prompt=250, max_output=100))
        await settle(reservation, 300, 0.0)

    return action


def routed_request(size, turns):
    roles = ["system", "user", *["assistant", "user"] * (turns - 1)]
    messages = [{"role": role, "content": "word " * (size // 5 // len(roles))} for role in roles]
    request = Request(Api.CHAT, JsonObject.parse(json.dumps({"messages": messages}).encode()))
    replicas = [View(f"replica-{number}") for number in range(8)]

    async def action():
        by_prefix(replicas, CHAT.affinity(request.body))

    return action


async def main(redis):
    await report("Limits in memory", limited_request(Limiter(None)), 20_000)
    shared = Limiter(StoreSettings(url=redis.url))
    await report("Limits in Redis, 1 client", limited_request(shared), 300)
    await report("Limits in Redis, 64 clients", limited_request(shared), 30, at_once=64)
    await shared.close()
    await report("prefix, 8 replicas, 1 KB", routed_request(1024, 1), 2000)
    await report("prefix, 8 replicas, 128 KB in 1 turn", routed_request(128 * 1024, 1), 200)
    await report("prefix, 8 replicas, 128 KB in 50 turns", routed_request(128 * 1024, 50), 200)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, RedisServer(folder) as server:
        uvloop.run(main(server))
