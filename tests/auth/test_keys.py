from hashlib import sha256

import pytest

from gateway.auth.keyring import Keyring
from gateway.auth.keys import Key
from gateway.config.schema import Config, KeySettings, Price
from gateway.core.errors import GatewayError
from gateway.core.usage import Usage
from gateway.limits.price import Rates, cost, highest_cost

KEYRING = Keyring(
    Config(
        models={},
        keys={
            "plain": KeySettings(key="secret"),
            "hashed": KeySettings(key_sha256=sha256(b"other\xff").hexdigest().upper(), admin=True),
        },
    )
)


async def test_a_key_is_found_by_its_secret_or_its_hash():
    assert (await KEYRING.authenticate("secret")).name == "plain"
    assert (await KEYRING.authenticate("other\udcff")).admin


@pytest.mark.parametrize("secret", [None, "", "sécre", "\ud800", "\0", sha256(b"other\xff").hexdigest()])
async def test_anything_else_is_a_401(secret):
    with pytest.raises(GatewayError) as caught:
        (await KEYRING.authenticate(secret))
    assert (caught.value.status, caught.value.code) == (401, "invalid_api_key")


async def test_without_keys_everybody_is_anonymous():
    assert await Keyring(Config(models={})).authenticate("anything") is None


@pytest.mark.parametrize(
    ("models", "allowed"),
    [(None, ["a", "ab", "claude-x"]), ([], []), (["a", "claude-*"], ["a", "claude-x"])],
)
def test_models_are_names_or_patterns(models, allowed):
    key = Key("k", KeySettings(key="k", models=models))
    assert [name for name in ("a", "ab", "claude-x") if key.may_use(name)] == allowed


@pytest.mark.parametrize(
    ("settings", "is_limited", "meters_tokens"),
    [
        ({"limits": {}}, False, False),
        ({"limits": {"concurrent": 1}}, True, False),
        ({"limits": {"tokens_per_minute": 1}}, True, True),
        ({"budget": {"usd": 1}}, True, True),
    ],
)
def test_only_token_limits_and_budgets_need_a_count(settings, is_limited, meters_tokens):
    key = Key("k", KeySettings(key="k", **settings))
    assert (bool(key.quotas), any(quota.meters_tokens for quota in key.quotas)) == (is_limited, meters_tokens)


def test_each_kind_of_token_has_its_price():
    usage = Usage(input=1000, output=100, cached_input=600, cache_write=300, reasoning=50)
    price = Rates.of(Price(input=3, output=15, cached_input=0, cache_write=4))
    assert cost(price, usage) == pytest.approx((100 * 3 + 300 * 4 + 100 * 15) / 1e6)
    assert cost(Rates.of(Price(input=3, output=15)), usage) == pytest.approx((1000 * 3 + 100 * 15) / 1e6)
    assert cost(price, Usage()) == 0
    assert highest_cost(price, 1000, 100) == cost(
        price, Usage(1000, 100, cache_write=1000, cache_write_1h=1000)
    )
