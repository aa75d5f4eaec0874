"""What only a shared store has: other gateways, outages and a format."""

import asyncio
import sys
import time

import pytest

from gateway.config.schema import StoreSettings
from gateway.core.errors import GatewayError, SetupError
from gateway.limits import redis_connection, redis_store
from gateway.limits.estimate import UsageEstimate
from gateway.limits.limiter import Limiter
from gateway.limits.redis_report import RESERVATION_TTL
from tests.support.gateway import eventually
from tests.support.limits import cents, key, refusal, reserve, settle, tokens_left, use
from tests.support.redis import PASSWORD


async def recovery(caplog):
    await eventually(lambda: "is back." in caplog.messages[-1].partition("unavailable")[0])


async def test_gateways_share_every_limit(redis_limiter, redis):
    one, other = redis_limiter(), redis_limiter()
    team = key(tokens_per_minute=5000, usd=100)
    burst = [reserve(limiter, team, cents(100)) for limiter in (one, other) * 100]
    results = await asyncio.gather(*burst, return_exceptions=True)
    reservations = [result for result in results if not isinstance(result, GatewayError)]
    assert len(reservations) == 50 and redis.holds_reservations()
    await asyncio.gather(*(settle(reservation, 60, 2.0) for reservation in reservations))
    assert not redis.holds_reservations()
    assert await tokens_left(one, team) == await tokens_left(other, team) == 2000
    assert (await refusal(reserve(redis_limiter(), team, cents(1)))).code == "budget_exceeded"


@pytest.mark.parametrize("limits", [{"requests_per_minute": 30}, {"concurrent": 30}, {"usd": 0.3}])
async def test_the_script_records_exactly_what_a_gateway_admits(redis_limiter, limits):
    one, other = redis_limiter(), redis_limiter()
    team = key(tokens_per_minute=1000, **limits)
    results = await asyncio.gather(*(reserve(one, team, cents(1)) for _ in range(50)), return_exceptions=True)
    assert sum(not isinstance(result, GatewayError) for result in results) == 30
    error = await refusal(reserve(other, team, cents(1)))
    assert error.headers["x-ratelimit-remaining-tokens"] == "970"


async def test_a_request_costs_three_calls_and_a_burst_shares_them(redis_limiter, redis, redis_clock):
    limiter, team = (
        redis_limiter(),
        key(requests_per_minute=999, tokens_per_minute=9999, concurrent=999, usd=9),
    )
    await use(limiter, team)
    before = redis.script_calls()
    reservation = await reserve(limiter, team, cents(10))
    await reservation.reserve(cents(10))
    await settle(reservation, 10, 0.1)
    assert redis.script_calls() - before == 3
    await asyncio.gather(*(use(limiter, team) for _ in range(200)))
    assert redis.script_calls() - before == 5


async def test_keys_are_versioned_expire_and_stay_small(redis_limiter, redis, redis_clock):
    limiter, team = redis_limiter(), key("a {b}", requests_per_minute=999, tokens_per_minute=9999, usd=99)
    for _ in range(400):
        redis_clock.advance(0.25)
        await use(limiter, team, 3, 0.125)
    await reserve(limiter, team, cents(1))
    names = redis.keys("gateway:*")
    suffixes = [name.removeprefix("gateway:v1:{a%20%7Bb%7D}:") for name in names]
    assert suffixes.pop(1).startswith("receipt:")
    assert suffixes == ["held", "requests", "spent:2041-01", "spent:2041-01-30", "spent:2041-W05", "tokens"]
    assert all(redis.client.ttl(name) > 0 and redis.client.memory_usage(name) < 1500 for name in names)
    assert redis.client.get(names[3]) == b"50"


async def test_a_dead_gateway_loses_its_reservations(redis_limiter, redis_clock):
    dead, other = redis_limiter(), redis_limiter()
    team = key(tokens_per_minute=100, concurrent=1, usd=1)
    await reserve(dead, team, cents(100))
    await dead.close()
    redis_clock.advance(RESERVATION_TTL - 1)
    await refusal(reserve(other, team, cents(1)))
    redis_clock.advance(1)
    await reserve(other, team, cents(100))


async def test_a_live_gateway_renews_its_reservations(redis_limiter, redis, redis_clock, monkeypatch):
    monkeypatch.setattr(redis_store, "RENEW_SECONDS", 0.01)
    live, other, team = redis_limiter(), redis_limiter(), key(concurrent=1)
    await live.admit(team)
    for _ in range(5):
        redis_clock.advance(RESERVATION_TTL - 1)
        calls = redis.script_calls()
        await eventually(lambda calls=calls: redis.script_calls() > calls)
        await refusal(other.admit(team))


async def test_a_client_that_leaves_during_admission_frees_the_store(redis_limiter, redis):
    limiter, team = redis_limiter(), key(concurrent=1)
    await use(limiter, team)
    calls = redis.script_calls()
    with redis.frozen():
        task = asyncio.create_task(limiter.admit(team))
        await asyncio.sleep(0.02)
        task.cancel()
    await eventually(lambda: redis.script_calls() >= calls + 2)
    assert not redis.holds_reservations()


async def test_closing_hands_over_a_charge_that_nobody_waited_for(redis_limiter):
    limiter, team = redis_limiter(), key(tokens_per_minute=100)
    (await reserve(limiter, team, UsageEstimate(50))).settle(30, 0.0)
    await limiter.close()
    assert await tokens_left(redis_limiter(), team) == 70


async def test_a_timeout_after_the_script_ran_leaks_and_doubles_nothing(redis_limiter, redis, caplog):
    limiter, team = redis_limiter("deny"), key(tokens_per_minute=100, usd=1)
    reservation = await reserve(limiter, team, cents(20))
    with redis.frozen():
        _, error = await asyncio.gather(
            settle(reservation, 15, 0.25), refusal(reserve(limiter, team, cents(50)))
        )
    assert (error.status, error.code) == (503, "store_unavailable")
    await recovery(caplog)
    assert not redis.holds_reservations()
    assert await tokens_left(redis_limiter(), team) == 85
    assert {redis.client.get(name) for name in redis.keys("*:spent:*")} == {b"0.25"}


async def test_only_the_first_request_of_an_outage_waits(redis_limiter, redis, caplog):
    limiter, team = redis_limiter(), key(tokens_per_minute=100, concurrent=1, usd=1)
    with redis.frozen():
        running = await reserve(limiter, team, cents(10))
        for _ in range(20):
            request = asyncio.create_task(use(limiter, team, 2, 0.03125))
            await asyncio.sleep(0)
            assert request.done() and not request.exception()
    await recovery(caplog)
    # What was used meanwhile is charged, and what is still running counts.
    other = redis_limiter()
    assert "concurrent" in (await refusal(other.admit(team))).message
    await settle(running, 0, 0.0)
    assert await tokens_left(other, team) == 60
    assert "$0.375 of" in (await refusal(reserve(other, team, cents(38)))).message


async def test_an_outage_is_logged_once_and_ends_by_itself(redis_limiter, redis, caplog, monkeypatch):
    monkeypatch.setattr(redis_store, "PROBE_SECONDS", 0.01)
    limiter, team = redis_limiter("deny"), key(concurrent=1)
    await limiter.admit(team)
    redis.stop()
    for _ in range(10):
        assert (await refusal(limiter.admit(team))).status == 503
        await asyncio.sleep(0.01)
    await use(limiter, key(usd=1))  # A token route, which asks nothing of a budget.
    redis.start()
    await recovery(caplog)
    assert len(caplog.messages) == 2 and PASSWORD not in caplog.text
    assert (await refusal(redis_limiter().admit(team))).status == 429


async def test_a_restart_or_script_flush_between_requests_is_no_outage(redis_limiter, redis, caplog):
    limiter, team = redis_limiter("deny"), key(tokens_per_minute=100)
    await use(limiter, team, 10)
    redis.client.script_flush()
    assert await tokens_left(limiter, team) == 90
    redis.stop()
    redis.start()
    await use(limiter, team, 5)
    assert await tokens_left(limiter, team) == 95
    assert not caplog.messages


async def test_money_that_a_failover_lost_is_charged_again(redis_limiter, redis):
    limiter, team = redis_limiter(), key(usd=1)
    await use(limiter, team, usd=0.25)
    replicated = {name: redis.client.get(name) for name in redis.keys("*")}
    await use(limiter, team, usd=0.5)
    redis.client.mset(replicated)
    assert "$0.25 of" in (await refusal(reserve(limiter, team, cents(26)))).message


async def test_a_store_that_refuses_writes_is_an_outage(redis_limiter, redis, caplog):
    limiter, team = redis_limiter("deny"), key(concurrent=1)
    redis.client.config_set("min-replicas-to-write", 1)
    assert (await refusal(limiter.admit(team))).status == 503
    assert "NOREPLICAS" in caplog.text
    redis.client.config_set("min-replicas-to-write", 0)
    await recovery(caplog)
    await use(limiter, team)


@pytest.mark.parametrize("mistake", ["1,50", "", " 2", "inf", "1e999", ["a list"]])
async def test_a_sum_that_is_no_number_is_an_outage_for_its_key_alone(redis_limiter, redis, caplog, mistake):
    limiter, team, other = redis_limiter("deny"), key(usd=1), key("other", requests_per_minute=1)
    await use(limiter, team, usd=0.125)
    reservation, month = await reserve(limiter, team, cents(1)), redis.keys("*:spent:*")[0]
    redis.client.delete(month)
    redis.client.rpush(month, *mistake) if isinstance(mistake, list) else redis.client.set(month, mistake)
    await settle(reservation, 0, 0.25)
    assert (await refusal(reserve(limiter, team, cents(1)))).code == "store_unavailable"
    await use(limiter, other)
    assert (await refusal(limiter.admit(other))).status == 429
    assert [month in message for message in caplog.messages] == [True]
    redis.client.set(month, "0.5")
    assert "$0.25 of" in (await refusal(reserve(limiter, team, cents(26)))).message


async def test_a_wrong_password_is_an_outage_that_does_not_show_it(redis, caplog):
    limiter = Limiter(StoreSettings(url=redis.url.replace(PASSWORD, "mistyped"), on_failure="deny"))
    assert (await refusal(limiter.admit(key(concurrent=1)))).status == 503
    await limiter.close()
    assert "password" in caplog.text and "mistyped" not in caplog.text


async def test_a_stalled_event_loop_is_no_outage(redis_limiter, caplog):
    limiter, team = redis_limiter("deny"), key(concurrent=200)
    burst = asyncio.gather(*(limiter.admit(team) for _ in range(200)))
    for _ in range(4):
        await asyncio.sleep(0)
    time.sleep(redis_connection.TIMEOUT * 1.2)  # noqa: ASYNC251
    assert len(await burst) == 200
    assert not caplog.messages


@pytest.mark.parametrize("url", ["redis://:hunter2@127.0.0.1?db=x", "redis://127.0.0.1?hunter2=1"])
def test_a_bad_url_is_a_setup_error_that_does_not_repeat_it(url):
    with pytest.raises(SetupError, match=r"store\.url") as caught:
        Limiter(StoreSettings(url=url))
    assert "hunter2" not in str(caught.value)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(SetupError, match=r"token-gateway\[redis\]"):
        Limiter(StoreSettings(url="redis://127.0.0.1"))
