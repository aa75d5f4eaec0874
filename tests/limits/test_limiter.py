"""The rules of admission, which hold alike in memory and in Redis."""

import asyncio
import math
import random

import pytest

from gateway.core.errors import GatewayError
from gateway.limits.estimate import UsageEstimate
from gateway.limits.limiter import Limiter
from gateway.limits.price import Rates
from gateway.limits.redis_report import ProcessTotals
from gateway.limits.window import SlidingWindow
from tests.support.limits import CENT_A_TOKEN, cents, key, refusal, reserve, settle, tokens_left, use


@pytest.fixture(params=["memory", "redis"])
def kind(request):
    return request.param


@pytest.fixture
def clock(request, kind):
    return request.getfixturevalue(f"{kind}_clock")


@pytest.fixture
def limiter(request, kind, clock):
    return Limiter(None) if kind == "memory" else request.getfixturevalue("redis_limiter")()


async def test_requests_slide_out_of_the_window_one_by_one(limiter, clock):
    team = key(requests_per_minute=2)
    await use(limiter, team)
    clock.advance(20)
    await use(limiter, team)
    clock.advance(10)
    error = await refusal(limiter.admit(team))
    assert (error.status, error.code, error.retry_after) == (429, "rate_limit_exceeded", 30)
    assert error.headers == {
        "x-ratelimit-limit-requests": "2",
        "x-ratelimit-remaining-requests": "0",
        "x-ratelimit-reset-requests": "50s",
    }
    clock.advance(29.5)
    assert (await refusal(limiter.admit(team))).retry_after == 1
    clock.advance(0.5)
    await use(limiter, team)
    assert (await refusal(limiter.admit(team))).retry_after == 20


async def test_prompt_and_every_choice_are_reserved_then_replaced_by_usage(limiter):
    team = key(tokens_per_minute=1000)
    reservation = await reserve(limiter, team, UsageEstimate(prompt=100, max_output=200, choices=3))
    assert reservation.headers == {
        "x-ratelimit-limit-tokens": "1000",
        "x-ratelimit-remaining-tokens": "300",
        "x-ratelimit-reset-tokens": "60s",
    }
    error = await refusal(reserve(limiter, team, UsageEstimate(prompt=301)))
    assert (error.code, error.retry_after) == ("rate_limit_exceeded", 1)
    assert "300 of its 1000" in error.message
    await settle(reservation, 150, 0.0)
    await settle(reservation, 150, 0.0)
    assert await tokens_left(limiter, team) == 850


async def test_a_refusal_takes_nothing(limiter):
    team = key(requests_per_minute=2, tokens_per_minute=100, concurrent=2, usd=0.5)
    await reserve(limiter, team, cents(30))
    assert (await refusal(reserve(limiter, team, cents(30)))).code == "budget_exceeded"
    reservation = await reserve(limiter, team, cents(20))
    assert reservation.headers["x-ratelimit-remaining-tokens"] == "50"


async def test_concurrency_is_released_exactly_once(limiter):
    team = key(concurrent=2)
    first, _ = await limiter.admit(team), await limiter.admit(team)
    assert "2 concurrent" in (await refusal(limiter.admit(team))).message
    await asyncio.gather(settle(first, 0, 0.0), settle(first, 0, 0.0))
    await limiter.admit(team)
    await refusal(limiter.admit(team))


async def test_keys_are_apart_and_a_reload_changes_limits_but_not_usage(limiter):
    await use(limiter, key(tokens_per_minute=100), 90)
    assert await tokens_left(limiter, key("team}:x", tokens_per_minute=100)) == 100
    assert await tokens_left(limiter, key(tokens_per_minute=500)) == 410


async def test_a_key_without_limits_is_always_admitted(limiter):
    reservation = await reserve(limiter, key(), UsageEstimate(prompt=10**9))
    await reservation.reserve(UsageEstimate(prompt=10**10))
    await settle(reservation, 10**9, 5.0)
    assert reservation.headers == {}


@pytest.mark.parametrize(
    "estimate",
    [
        UsageEstimate(1, True, 100),
        UsageEstimate(101, True, None),
        UsageEstimate(1, True, 10**400, 10**400, CENT_A_TOKEN),
    ],
)
async def test_more_than_the_whole_limit_is_a_400(limiter, estimate):
    team = key(tokens_per_minute=100, usd=5)
    error = await refusal(reserve(limiter, team, estimate))
    assert (error.status, error.code, error.retry_after) == (400, "exceeds_token_limit", None)
    assert error.headers["x-ratelimit-remaining-tokens"] == "100"


async def test_an_estimate_over_the_limit_or_budget_reserves_all_of_it(limiter):
    team = key(tokens_per_minute=100, usd=1)
    reservation = await reserve(limiter, team, UsageEstimate(5000, False, 10, price=CENT_A_TOKEN))
    assert reservation.headers["x-ratelimit-remaining-tokens"] == "0"
    await settle(reservation, 40, 0.4)
    assert await tokens_left(limiter, team) == 60


async def test_without_a_maximum_the_rest_is_reserved_and_excess_is_debt(limiter, clock):
    team = key(tokens_per_minute=1500)
    first = await reserve(limiter, team, UsageEstimate(10, True, None))
    second = await reserve(limiter, team, UsageEstimate(10, True, None))
    assert [reservation.headers["x-ratelimit-remaining-tokens"] for reservation in (first, second)] == [
        "466",
        "0",
    ]
    await refusal(reserve(limiter, team, UsageEstimate(10, True, None)))
    await settle(first, 4000, 0.0)
    await settle(second, 0, 0.0)
    assert (await refusal(reserve(limiter, team, UsageEstimate(1)))).retry_after == 60
    clock.advance(60)
    assert await tokens_left(limiter, team) == 1500


async def test_a_request_without_choices_needs_only_its_prompt(limiter):
    reservation = await reserve(
        limiter, key(tokens_per_minute=100), UsageEstimate(100, True, None, choices=0)
    )
    assert reservation.headers["x-ratelimit-remaining-tokens"] == "0"


async def test_token_routes_pass_an_exhausted_token_limit_and_budget(limiter):
    team = key(tokens_per_minute=10, usd=1, requests_per_minute=2)
    await use(limiter, team, 500, 7.0)
    await use(limiter, team)
    assert "requests per minute" in (await refusal(limiter.admit(team))).message


async def test_a_request_longer_than_the_window_counts_until_a_minute_after_it_ends(limiter, clock):
    team = key(tokens_per_minute=100)
    reservation = await reserve(limiter, team, UsageEstimate(10, True, 80))
    clock.advance(500)
    await refusal(reserve(limiter, team, UsageEstimate(11)))
    await settle(reservation, 90, 0.0)
    clock.advance(59)
    await refusal(reserve(limiter, team, UsageEstimate(11)))
    clock.advance(1)
    await reserve(limiter, team, UsageEstimate(100))


async def test_retry_after_waits_for_the_slowest_limit_that_is_known(limiter, clock):
    team = key(requests_per_minute=3, tokens_per_minute=100)
    await use(limiter, team, 10)
    clock.advance(30)
    await use(limiter, team, 80)
    assert (await refusal(reserve(limiter, team, UsageEstimate(20)))).retry_after == 30
    assert (await refusal(reserve(limiter, team, UsageEstimate(21)))).retry_after == 60
    await use(limiter, team, 50)
    assert (await refusal(limiter.admit(team))).retry_after == 30
    assert (await refusal(limiter.admit(team, needs_tokens=True))).retry_after == 60


async def test_a_late_refusal_gives_back_only_its_own_request(limiter, clock):
    team = key(requests_per_minute=2, tokens_per_minute=100)
    expired = await limiter.admit(team)
    clock.advance(50)
    slow = await limiter.admit(team)
    clock.advance(20)
    await use(limiter, team)
    await refusal(expired.reserve(UsageEstimate(101), refund_request=True))
    assert (await refusal(limiter.admit(team))).retry_after == 40
    await refusal(slow.reserve(UsageEstimate(101), refund_request=True))
    await use(limiter, team)
    assert (await refusal(limiter.admit(team))).retry_after == 60


async def test_the_exact_part_of_a_guess_can_exceed_the_limit(limiter):
    guess = UsageEstimate(5000, False, 1, min_prompt=100)
    assert (await refusal(reserve(limiter, key(tokens_per_minute=100), guess))).code == "exceeds_token_limit"


async def test_growing_takes_the_difference_or_nothing(limiter):
    team = key(requests_per_minute=99, tokens_per_minute=100, concurrent=3, usd=1)
    reservation = await reserve(limiter, team, UsageEstimate(20, price=Rates(1, 0, 0, 0, 0)))
    await reserve(limiter, team, cents(30))
    await reservation.reserve(UsageEstimate(50))
    assert reservation.headers["x-ratelimit-remaining-tokens"] == "20"
    assert reservation.headers["x-ratelimit-remaining-requests"] == "97"
    assert (await refusal(reservation.reserve(UsageEstimate(71)))).code == "rate_limit_exceeded"
    assert (await refusal(reservation.reserve(UsageEstimate(101)))).code == "exceeds_token_limit"
    assert (
        await refusal(reservation.reserve(UsageEstimate(60, price=Rates(20_000, 0, 0, 0, 0))))
    ).code == "budget_exceeded"
    assert await tokens_left(limiter, team) == 20
    await settle(reservation, 5, 0.0)
    await reservation.reserve(UsageEstimate(60))
    assert await tokens_left(limiter, team) == 65


async def test_a_budget_reserves_and_can_be_spent_to_the_last_cent(limiter):
    team = key(usd=0.3)
    reservations = [await reserve(limiter, team, cents(10)) for _ in range(3)]
    error = await refusal(reserve(limiter, team, cents(1)))
    assert (error.status, error.code, error.retry_after) == (429, "budget_exceeded", 1)
    await settle(reservations[0], 4, 0.04)
    assert "$0.06 of its budget of $0.3" in (await refusal(reserve(limiter, team, cents(7)))).message
    await reserve(limiter, team, cents(6))


@pytest.mark.parametrize(
    ("per", "moment", "wait"),
    [
        ("day", "2041-01-30T23:00:00", 3600),
        ("month", "2041-01-30T23:00:00", 25 * 3600),
        ("month", "2041-12-31T23:59:30", 30),
        ("month", "2044-02-01T00:00:00", 29 * 86400),
    ],
)
async def test_a_budget_starts_again_at_midnight_utc(limiter, clock, per, moment, wait):
    team = key(usd=1, per=per)
    clock.set(moment)
    await use(limiter, team, usd=1.0)
    assert (await refusal(reserve(limiter, team, cents(1)))).retry_after == wait
    clock.advance(wait - 1)
    await refusal(reserve(limiter, team, cents(1)))
    clock.advance(1)
    await reserve(limiter, team, cents(100))


async def test_changing_the_period_of_a_budget_keeps_what_was_spent(limiter):
    await use(limiter, key(usd=1, per="month"), usd=0.9)
    await refusal(reserve(limiter, key(usd=1, per="day"), cents(11)))


async def test_tiny_charges_add_up_beside_a_large_one(limiter):
    team = key(usd=5000.000001)
    await use(limiter, team, usd=5000.0)
    for _ in range(200):
        await use(limiter, team, usd=4e-9)
    await refusal(reserve(limiter, team, UsageEstimate(1, price=Rates(0.22, 0, 0, 0, 0))))
    await reserve(limiter, team, UsageEstimate(1, price=Rates(0.19, 0, 0, 0, 0)))


async def test_nonsense_usage_neither_refunds_nor_jams_a_key(limiter, clock):
    team = key(tokens_per_minute=100, usd=1, per="day")
    await use(limiter, team, 50, 0.5)
    await use(limiter, team, -40, -0.4)
    await use(limiter, team, 0, math.nan)
    assert await tokens_left(limiter, team) == 50
    await use(limiter, team, 10**400, math.inf)
    clock.advance(86400)
    await use(limiter, team, 1, 0.01)
    assert (
        await refusal(reserve(limiter, team, UsageEstimate(50, price=Rates(20_000, 0, 0, 0, 0))))
    ).code == "budget_exceeded"
    await reserve(limiter, team, cents(99))


@pytest.mark.parametrize("steps", range(12))
async def test_cancellation_at_any_point_leaks_nothing(limiter, steps):
    team = key(tokens_per_minute=100, concurrent=1)
    await use(limiter, team)
    charged = 0

    async def request():
        nonlocal charged
        reservation = await reserve(limiter, team, UsageEstimate(50))
        try:
            await reservation.reserve(UsageEstimate(90))
            await asyncio.Event().wait()
        finally:
            charged = 7
            await settle(reservation, 7, 0.0)

    task = asyncio.create_task(request())
    for _ in range(steps * 2):
        await asyncio.sleep(0)
    while task.cancel():  # noqa: ASYNC110
        await asyncio.sleep(0)
    assert await tokens_left(limiter, team) == 100 - charged


async def test_a_burst_is_admitted_exactly_up_to_the_limit(limiter):
    team = key(tokens_per_minute=5000)
    burst = [reserve(limiter, team, UsageEstimate(10, True, 90)) for _ in range(200)]
    results = await asyncio.gather(*burst, return_exceptions=True)
    assert [getattr(result, "status", 200) for result in results] == [200] * 50 + [429] * 150


@pytest.mark.parametrize("seed", range(3))
async def test_no_minute_serves_more_than_the_limit(limiter, clock, seed):
    chance, team = random.Random(seed), key(tokens_per_minute=1000, concurrent=6)
    running, served, refused = [], [], 0
    for _ in range(400):
        clock.advance(chance.choice([0, 0.25, 0.25, 1, 5]))
        if running and chance.random() < 0.4:
            reservation, start, tokens = running.pop(chance.randrange(len(running)))
            await settle(reservation, tokens, 0.0)
            served.append((start, clock.now, tokens))
            continue
        tokens = chance.randint(1, 200)
        try:
            running.append((await reserve(limiter, team, UsageEstimate(tokens)), clock.now, tokens))
        except GatewayError as error:
            assert 1 <= error.retry_after <= 60
            refused += 1
    # At worst a request produces all its tokens within whichever minute it touches.
    minutes = [sum(n for start, end, n in served if start <= t and end > t - 60) for t, _, _ in served]
    assert 900 < max(minutes) <= 1000 and refused


@pytest.mark.parametrize("seed", range(3))
async def test_retry_after_is_neither_early_nor_late(limiter, clock, seed):
    chance, team = random.Random(seed), key(requests_per_minute=7, tokens_per_minute=500)
    waits = 0
    for _ in range(60):
        clock.advance(chance.choice([0.25, 0.5, 3]))
        estimate = UsageEstimate(chance.randint(1, 150))
        refusals = set()
        while True:
            try:
                reservation = await reserve(limiter, team, estimate)
                break
            except GatewayError as error:
                # A request's tokens are not known when it is refused for the request limit.
                limit = "tokens" in error.message
                assert limit not in refusals
                refusals.add(limit)
                waits += 1
                clock.advance(error.retry_after - 1)
                await refusal(reserve(limiter, team, estimate))
                clock.advance(1)
        await settle(reservation, estimate.prompt, 0.0)
    assert waits


def test_a_window_is_bounded_whatever_the_rate():
    window = SlidingWindow()
    for step in range(100_000):
        window.add(1, step / 500)
    assert len(window._buckets) <= 62
    assert 30_000 <= window.total <= 31_000


def test_tokens_of_a_long_outage_are_forgiven_but_money_is_not():
    share = ProcessTotals(*key(usd=9))
    for second in range(600):
        share.use(10, 0.01, second)
    report = share.report(600)
    assert 0 < report.used.tokens - report.charged.tokens <= 610
    assert report.used.usd - report.charged.usd == pytest.approx(6)
