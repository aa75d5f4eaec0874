"""Keys and refusals, for tests that call a `Limiter` directly."""

import pytest

from gateway.auth.keys import Key
from gateway.config.schema import KeySettings
from gateway.core.errors import GatewayError
from gateway.limits.estimate import UsageEstimate
from gateway.limits.price import Rates

CENT_A_TOKEN = Rates(10_000, 10_000, 10_000, 10_000, 0)


def key(name="team", usd=None, per="month", **limits):
    """The quotas of a key."""
    budget = None if usd is None else {"usd": usd, "per": per}
    return Key(name, KeySettings(key="secret", limits=limits or None, budget=budget)).quotas


def cents(amount):
    return UsageEstimate(prompt=amount, price=CENT_A_TOKEN)


async def refusal(call):
    with pytest.raises(GatewayError) as caught:
        await call
    return caught.value


async def settle(reservation, tokens, usd):
    """And wait until other gateways can see it, as the pipeline does."""
    if stored := reservation.settle(tokens, usd):
        await stored


async def reserve(limiter, key, estimate):
    """Admit and reserve, as the pipeline does."""
    reservation = await limiter.admit(key)
    try:
        await reservation.reserve(estimate, refund_request=True)
    except BaseException as error:
        if isinstance(error, GatewayError):
            error.headers = reservation.headers | error.headers
        await settle(reservation, 0, 0.0)
        raise
    return reservation


async def use(limiter, key, tokens=0, usd=0.0):
    """One whole request."""
    await settle(await limiter.admit(key), tokens, usd)


async def tokens_left(limiter, key):
    reservation = await limiter.admit(key)
    await settle(reservation, 0, 0.0)
    return int(reservation.headers["x-ratelimit-remaining-tokens"])
