"""Keys and refusals, for tests that call a `Limiter` directly."""

import pytest

from gateway.auth.keys import Key
from gateway.config.schema import KeySettings, Price
from gateway.core.errors import GatewayError
from gateway.limits.limiter import Demand

CENT_A_TOKEN = Price(input=10_000, output=10_000)


def key(name="team", usd=None, per="month", **limits):
    budget = None if usd is None else {"usd": usd, "per": per}
    return Key(name, KeySettings(key="secret", limits=limits or None, budget=budget))


def cents(amount):
    return Demand(prompt=amount, price=CENT_A_TOKEN)


async def refusal(call):
    with pytest.raises(GatewayError) as caught:
        await call
    return caught.value


async def settle(lease, tokens, usd):
    """And wait until other gateways can see it, as the pipeline does."""
    if stored := lease.settle(tokens, usd):
        await stored


async def use(limiter, key, tokens=0, usd=0.0):
    """One whole request."""
    await settle(await limiter.admit(key, Demand()), tokens, usd)


async def tokens_left(limiter, key):
    lease = await limiter.admit(key, Demand())
    await settle(lease, 0, 0.0)
    return int(lease.headers["x-ratelimit-remaining-tokens"])
