"""Budgets that the ledger restores, in memory and in Redis."""

import asyncio

import pytest

from gateway.limits import redis_restore, redis_store
from gateway.storage import ledger, storage
from tests.support.company import admin, chat, company, create_key, rows, statuses
from tests.support.gateway import eventually

ANN, BOB = "secret-of-ann", "secret-of-bob"
BUDGETS = {
    "keys": {"ann": {"budget": {"usd": 5, "per": "day"}}, "bob": {"team": "ann"}},
    "teams": {"ann": {"budget": {"usd": 3, "per": "week"}}},
}


async def spent(running, key):
    return (await running.get("/v1/usage", key=key)).json["budgets"][0]["spent_usd"]


def has_spent(running, key, usd):
    async def check():
        return await spent(running, key) == usd

    return eventually(check)


@pytest.mark.parametrize("has_store", [False, True])
async def test_a_budget_survives_a_restart_of_everything(gateway_process, engine, database, redis, has_store):
    config = company(
        engine.url, database=database.url, store={"url": redis.url} if has_store else None, **BUDGETS
    )
    running = await gateway_process(config)
    assert await statuses(running, ANN, 4) + await statuses(running, BOB, 1) == [200] * 5
    await running.close()
    redis.client.flushall()
    running = await gateway_process(config)
    assert (await statuses(running, ANN, 2), await statuses(running, BOB, 3)) == ([200, 429], [200, 200, 429])


@pytest.mark.parametrize("has_store", [False, True])
async def test_a_budget_that_is_set_later_counts_the_whole_period(serve, redis, has_store):
    running = await serve(store={"url": redis.url} if has_store else None)
    key = await create_key(running, "ci")
    await statuses(running, key, 2)
    await admin(running, "PATCH", "keys/ci", {"budget": {"usd": 3}})
    assert await statuses(running, key, 2) == [200, 429]


async def test_after_a_loss_each_request_counts_once_whether_or_not_its_row_was_written(
    serve, redis, monkeypatch
):
    monkeypatch.setattr(storage, "INTERVAL", 3600)
    monkeypatch.setattr(redis_store, "RENEW_SECONDS", 0.05)
    monkeypatch.setattr(redis_restore, "SUMS_AT_ONCE", 2)
    one, other = [await serve(store={"url": redis.url}, **BUDGETS) for _ in range(2)]
    await asyncio.gather(chat(one, ANN), chat(other, ANN), chat(one, BOB))
    await rows(other, "usage")  # This writes its rows so far.
    await chat(other, ANN)
    for _ in range(2):
        redis.client.flushall()
        await has_spent(one, ANN, 3)
        assert (await spent(other, ANN), await spent(other, BOB)) == (3, 1)


async def test_so_does_the_money_of_a_long_outage_of_the_database(serve, redis, monkeypatch):
    monkeypatch.setattr(storage, "INTERVAL", 3600)
    monkeypatch.setattr(ledger, "MAX_ROWS_AT_ONCE", 1)
    running = await serve(store={"url": redis.url}, keys={"ann": {"budget": {"usd": 99}}})
    await statuses(running, ANN, 50)
    redis.client.flushall()
    assert await statuses(running, ANN, 51) == [200] * 49 + [429] * 2


async def test_what_was_spent_while_the_store_was_down_counts_once(serve, redis, caplog):
    running = await serve(store={"url": redis.url}, **BUDGETS)
    await chat(running, ANN)
    redis.stop()
    assert await statuses(running, ANN, 2) == [200, 200]
    await rows(running, "usage")
    redis.start()
    await eventually(lambda: f"{redis.port} is back" in caplog.text)
    assert await statuses(running, ANN, 3) == [200, 200, 429]


async def test_a_sum_that_an_operator_set_or_deleted_stays(serve, redis):
    running = await serve(store={"url": redis.url}, **BUDGETS)
    await asyncio.gather(chat(running, ANN), chat(running, BOB))
    await rows(running, "usage")
    redis.client.delete(*redis.keys("gateway:v1:{ann}:spent:*"))
    redis.client.mset(dict.fromkeys(redis.keys("gateway:v1:team:{ann}:spent:*"), "2.5"))
    for each in running, await serve(store={"url": redis.url}, **BUDGETS):
        assert (await spent(each, ANN), await spent(each, BOB)) == (0, 2.5)


async def test_adding_a_database_keeps_what_the_store_has(serve, redis):
    await statuses(await serve(database=None, store={"url": redis.url}, **BUDGETS), ANN, 4)
    assert await statuses(await serve(store={"url": redis.url}, **BUDGETS), ANN, 2) == [200, 429]


@pytest.mark.parametrize("has_store", [False, True])
async def test_while_spending_is_unknown_budgets_refuse_and_rate_limits_hold(
    serve, database, redis, has_store
):
    keys = BUDGETS["keys"] | {"cy": {"limits": {"requests_per_minute": 1}}}
    with database.unavailable():
        running = await serve(
            store={"url": redis.url} if has_store else None, keys=keys, teams=BUDGETS["teams"]
        )
        assert (await chat(running, ANN)).error["code"] == "database_unavailable"
        assert await statuses(running, "secret-of-cy", 2) == [200, 429]

    async def is_served():
        return (await chat(running, ANN)).status == 200

    await eventually(is_served)
