"""Budgets that one checkout begins to spend in Redis, and another goes on with."""

import contextlib
from datetime import UTC, datetime, timedelta

from tests.support.backend import FakeBackend
from tests.support.openai_backend import says, usage

BUDGET, SPENT = 3, 2
"""In dollars. Every chat costs one."""
KEYS = {"daily": "day", "monthly": "month", "équipe: {a/b}": "month"}


@contextlib.asynccontextmanager
async def serve(checkout, store):
    engine = await FakeBackend(says(used=usage(10_000, 2))).start()
    limits = {"requests_per_minute": 100, "tokens_per_minute": 10**6, "concurrent": 10}
    config = {
        "backends": {"b": {"type": "openai", "url": engine.url}},
        "models": {"m": {"targets": ["b"], "price": {"input": 100}}},
        "keys": {
            name: {"key": secret(name), "limits": limits, "budget": {"usd": BUDGET, "per": per}}
            for name, per in KEYS.items()
        },
        "store": {"url": store.url, "on_failure": "deny"},
    }
    try:
        async with checkout.serve(config) as gateway:
            yield gateway
    finally:
        await engine.stop()


def secret(name):
    return f"secret-{list(KEYS).index(name)}"


async def spend(checkout, store):
    """Spends part of each budget. Returns the day, and every key of the store with its bytes as Latin-1."""
    async with serve(checkout, store) as gateway:
        for name in [*KEYS] * SPENT:
            answer = await gateway.chat(secret(name))
            assert answer.status == 200, answer.body
    values = {key: store.client.get(key).decode("latin-1") for key in store.keys("*")}
    return {"day": datetime.now(UTC).date().isoformat(), "values": values}


def restore(saved, store):
    """Keys name their day or month, so they are moved to today, and to tomorrow if the test may reach it."""
    then, now = saved["day"], datetime.now(UTC)
    for day in {moment.date().isoformat() for moment in (now, now + timedelta(hours=1))}:
        for key, value in saved["values"].items():
            moved = key.replace(then, day) if then in key else key.replace(then[:7], day[:7])
            store.client.set(moved, value.encode("latin-1"))
