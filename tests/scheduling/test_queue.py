"""Requests that wait in the gateway: their order, and every way in which a wait ends."""

import asyncio
import signal

import pytest

from gateway.limits import window
from gateway.routing import pool as pools
from gateway.scheduling.capacity import SharedLimit
from tests.support.gateway import eventually, write_config
from tests.support.scheduling import (
    Engine,
    Requests,
    keys,
    pool,
    served_by,
    text,
    user,
    vllm_metrics,
    waiting,
)
from tests.support.serving import logged

ONE_AT_A_TIME = {"max_concurrent": 1}
WEIGHTED = {"balance": "weighted"}


@pytest.mark.parametrize("balance", ["weighted", "least_busy", "prefix", "tokens"])
async def test_requests_beyond_max_concurrent_wait_their_turn(engines, gateway, balance):
    (engine,) = await engines(1)
    running = await gateway(pool([engine], {"max_concurrent": 2}, {"balance": balance}))
    requests = Requests(running)
    first = [await requests.start(engine, name) for name in "12"]
    later = [await requests.enqueue(name, stream=name == "4") for name in "345"]
    assert await requests.finish(engine) == list("12345")
    assert engine.most_held == 2
    assert not any("x-gateway-queue-ms" in task.result().headers for task in first)
    assert all(int(task.result().headers["x-gateway-queue-ms"]) > 0 for task in later)
    assert await running.metric("gateway_queue_wait_seconds_count", model="m", priority="0") == 3
    await waiting(running, 0)


async def test_a_lower_priority_goes_first(engines, gateway):
    (engine,) = await engines(1)
    config = pool([engine], ONE_AT_A_TIME, keys=keys(batch={"priority": 1}, chat={}, urgent={"priority": -1}))
    requests = Requests(running := await gateway(config), "ops")
    await requests.start(engine, "running", "batch")
    for key in ("batch", "chat", "urgent"):
        await requests.enqueue(key, key)
    await waiting(running, 1, "ops", priority="-1")
    assert await requests.finish(engine) == ["running", "urgent", "chat", "batch"]


@pytest.mark.parametrize(
    ("weight", "tokens", "share"), [(1, 1000, 1 / 2), (3, 1000, 3 / 4), (1, 250, 4 / 5), (0.5, 500, 1 / 2)]
)
async def test_keys_share_tokens_by_weight(engines, gateway, weight, tokens, share):
    (engine,) = await engines(1)
    config = pool([engine], ONE_AT_A_TIME, keys=keys(early={}, late={"weight": weight}))
    requests = Requests(await gateway(config), "ops")
    await requests.start(engine, "running", "ops")
    for key, size in (("early", 1000), ("late", tokens)):
        for number in range(18):
            await requests.enqueue(f"{key} {number}", key, tokens=size)
    first = (await requests.finish(engine))[1:21]
    assert sum(name.startswith("late") for name in first) == pytest.approx(20 * share, abs=1)


async def test_a_team_gains_no_share_by_having_more_keys(engines, gateway):
    (engine,) = await engines(1)
    access = keys(a={"team": "many"}, b={"team": "many"}, c={"team": "many"}, lone={"team": "one"})
    config = pool([engine], ONE_AT_A_TIME, keys=access, teams={"many": {}, "one": {}})
    requests = Requests(await gateway(config), "ops")
    await requests.start(engine, "running", "ops")
    for key, count in ("a", 8), ("b", 8), ("c", 8), ("lone", 18):
        for number in range(count):
            await requests.enqueue(f"{key} {number}", key, tokens=1000)
    served = [name.split()[0] for name in (await requests.finish(engine))[1:25]]
    assert [served.count(key) for key in ("a", "b", "c", "lone")] == pytest.approx([4, 4, 4, 12], abs=1)


async def test_nor_can_it_fill_the_queue_with_them(engines, gateway):
    (engine,) = await engines(1)
    access = keys(a={"team": "many"}, b={"team": "many"}, c={"team": "many"}, lone={})
    config = pool([engine], ONE_AT_A_TIME, {"queue": {"max_length": 4}}, keys=access, teams={"many": {}})
    requests = Requests(await gateway(config), "ops")
    await requests.start(engine, "running", "ops")
    waiters = [await requests.enqueue(key, key) for key in ("a", "b", "c", "lone")]
    second = asyncio.create_task(requests.running.chat(access["lone"]["key"]))
    assert (await waiters[2]).status == 503
    second.cancel()


async def test_a_full_queue_refuses_the_newest_of_the_largest_backlog_in_the_worst_priority(engines, gateway):
    (engine,) = await engines(1)
    access = keys(flood={}, other={}, batch={"priority": 1})
    requests = Requests(
        await gateway(pool([engine], ONE_AT_A_TIME, {"queue": {"max_length": 4}}, keys=access)), "ops"
    )
    await requests.start(engine, "running", "flood")
    for name in ("batch 1", "flood 1", "flood 2", "flood 3"):
        await requests.enqueue(name, name.split()[0])
    for arrives, refused in [
        ("other 1", "batch 1"),
        ("flood 4", "flood 4"),
        ("other 2", "flood 3"),
        ("batch 2", "batch 2"),
    ]:
        requests.send(arrives, arrives.split()[0])
        answer = await requests.tasks[refused]
        assert (answer.status, answer.error["code"], answer.headers["retry-after"]) == (
            503,
            "overloaded",
            "1",
        )
        assert "queue.max_length" in answer.error["message"]
    assert sorted(await requests.finish(engine)) == ["flood 1", "flood 2", "other 1", "other 2", "running"]


async def test_a_wait_ends_at_max_wait_and_costs_nothing(engines, gateway):
    (engine,) = await engines(1)
    access = keys(limited={"limits": {"tokens_per_minute": 10_000}})
    running = await gateway(pool([engine], ONE_AT_A_TIME, {"queue": {"max_wait": "50ms"}}, keys=access))
    requests = Requests(running, "ops")
    await requests.start(engine, "running", "ops")
    answer = await requests.send("late", "limited", max_tokens=9000, stream=True)
    assert (answer.status, answer.error["code"], answer.headers["retry-after"]) == (503, "overloaded", "1")
    assert "queue.max_wait" in answer.error["message"] and "x-gateway-queue-ms" in answer.headers
    assert await requests.finish(engine) == ["running"]
    assert (await running.chat("limited", max_tokens=9000)).status == 200


async def test_a_client_that_leaves_costs_nothing(engines, gateway):
    (engine,) = await engines(1)
    running = await gateway(pool([engine], ONE_AT_A_TIME, keys=keys(gone={})))
    requests = Requests(running, "ops")
    await requests.start(engine, "running", "ops")
    leaving = await requests.enqueue("leaving", "gone")
    await requests.enqueue("staying", "ops")
    leaving.cancel()
    await waiting(running, 1, "ops")
    assert await requests.finish(engine) == ["running", "staying"]
    assert await running.metric("gateway_key_tokens_total", "ops", key="gone") == 0
    assert await running.metric("gateway_requests_total", "ops", status="499") == 1


@pytest.mark.parametrize(
    "queue", [{"spill_after": "50ms"}, {"spill_after": 0}, {"spill_after": "1h", "max_wait": "50ms"}]
)
async def test_a_wait_spills_to_the_next_priority(engines, gateway, queue):
    first, second = await engines(2)
    config = pool(
        [first, second], ONE_AT_A_TIME, {"queue": queue, "targets": ["a", {"backend": "b", "priority": 1}]}
    )
    requests = Requests(running := await gateway(config))
    await requests.start(first, "running")
    answer = await running.chat()
    assert (answer.headers["x-gateway-backend"], answer.headers["x-gateway-attempts"]) == ("b", "1")
    await requests.finish(first)
    assert await served_by(running, [user("Hi")]) == "a"


async def test_a_request_keeps_waiting_if_the_next_targets_cannot_take_it(engines, gateway, tokenizer):
    first, second = await engines(2)
    too_small = {"backend": "b", "priority": 1, "context_window": 50, **tokenizer}
    requests = Requests(
        await gateway(
            pool([first, second], ONE_AT_A_TIME, {"queue": {"spill_after": 0}, "targets": ["a", too_small]})
        )
    )
    await requests.start(first, "running")
    await requests.enqueue("waiting")
    assert await requests.finish(first) == ["running", "waiting"]


async def test_a_spilled_request_still_takes_its_first_choice_if_that_frees_first(engines, gateway):
    first, second = await engines(2)
    targets = ["a", {"backend": "b", "priority": 1}]
    requests = Requests(
        await gateway(pool([first, second], ONE_AT_A_TIME, {"queue": {"spill_after": 0}, "targets": targets}))
    )
    await requests.start(first, "running")
    await requests.start(second, "spilled")
    queued = await requests.enqueue("waiting")
    await first.release_next()
    await first.release_next()
    assert (await queued).headers["x-gateway-backend"] == "a"
    await requests.finish(second)


async def test_a_new_key_is_not_put_behind_by_what_other_replicas_have_served(engines, gateway):
    first, second = await engines(2)
    gold = {"headers": {"x-tier": "gold"}}
    model = {"targets": ["a", {"backend": "b", "when": gold}]}
    requests = Requests(
        await gateway(pool([first, second], ONE_AT_A_TIME, model, keys=keys(batch={}, gold={}, new={}))),
        "ops",
    )
    await requests.start(first, "running", "batch")
    for number in range(6):
        await requests.enqueue(f"batch {number}", "batch")
    await requests.start(second, "gold", "gold", **gold)
    large = [await requests.enqueue(f"gold {number}", "gold", tokens=5000, **gold) for number in range(2)]
    for _ in range(3):
        await second.release_next()
    await asyncio.gather(*large)
    await requests.enqueue("new", "new")
    assert "new" in (await requests.finish(first))[:3]


@pytest.mark.parametrize(("tokens", "waits"), [(80_000, True), (120_000, False)])
async def test_a_prompt_that_lacks_kv_room_holds_up_no_other_key(engines, gateway, tokens, waits):
    (engine,) = await engines(1)
    running = await gateway(pool([engine], keys=keys(large={})))
    await engine.report(vllm_metrics(kv_usage=1, cache_tokens=100_000))
    requests = Requests(running, "ops")
    await requests.start(engine, "running", "ops", tokens=20_000)
    if waits:
        await requests.enqueue("large", "large", tokens=tokens)
        assert (await running.chat("ops", user="small")).status == 200
    else:
        await requests.start(engine, "large", "large", tokens=tokens)
    assert (await requests.finish(engine))[-1] == "large"


async def test_a_large_request_does_not_hold_up_a_quota_for_others(engines, gateway):
    config = pool(
        await engines(1),
        {"limits": {"tokens_per_minute": 100_000}},
        WEIGHTED,
        type="openai",
        keys=keys(large={}),
    )
    running = await gateway(config)
    assert (await running.chat("ops", messages=[user(text("used", 2000))])).status == 200
    assert "x-gateway-queue-ms" not in (await running.chat("large", max_tokens=100_000)).headers
    large = await Requests(running, "ops").enqueue("large", "large", tokens=99_000)
    assert (await running.chat("ops", max_tokens=10)).status == 200
    assert not large.done()
    large.cancel()


async def test_max_wait_holds_when_the_store_refuses_slowly(engines, gateway, monkeypatch):
    async def refuse(*arguments):
        await asyncio.sleep(0.3)

    monkeypatch.setattr(SharedLimit, "reserve", refuse)
    config = pool(await engines(3), {"limits": {"requests_per_minute": 1}}, {"queue": {"max_wait": "400ms"}})
    assert (await (await gateway(config)).chat()).error["code"] == "overloaded"


async def test_without_spill_after_a_fallback_is_only_for_failures(engines, gateway):
    first, second = await engines(2)
    config = pool([first, second], ONE_AT_A_TIME, {"targets": ["a", {"backend": "b", "priority": 1}]})
    requests = Requests(await gateway(config))
    await requests.start(first, "running")
    queued = await requests.enqueue("waiting")
    assert not second.started
    await first.fake.stop()
    assert sorted(await requests.finish(second)) == ["running", "waiting"]
    assert queued.result().status == 200


async def test_a_full_target_holds_up_only_the_requests_that_need_it(engines, gateway):
    first, second = await engines(2)
    targets = ["a", {"backend": "b", "when": {"headers": {"x-tier": "gold"}}}]
    requests = Requests(running := await gateway(pool([first, second], ONE_AT_A_TIME, {"targets": targets})))
    await requests.start(first, "running")
    await requests.enqueue("waiting")
    assert await served_by(running, [user("Hi")], headers={"x-tier": "gold"}) == "b"
    await requests.finish(first)


async def test_models_on_one_replica_share_its_slots_by_priority(engines, gateway):
    (engine,) = await engines(1)
    config = pool([engine], ONE_AT_A_TIME, keys=keys(batch={"priority": 1}))
    config["models"]["other"] = {"targets": ["a"]}
    requests = Requests(await gateway(config), "ops")
    await requests.start(engine, "running", "batch")
    await requests.enqueue("batch", "batch")
    await requests.enqueue("urgent", "ops", model="other")
    assert await requests.finish(engine) == ["running", "urgent", "batch"]
    assert engine.most_held == 1


@pytest.mark.parametrize("limits", [{"requests_per_minute": 2}, {"tokens_per_minute": 2500}])
async def test_requests_beyond_a_providers_quota_wait_for_its_window(engines, gateway, monkeypatch, limits):
    (engine,) = await engines(1)
    running = await gateway(
        pool([engine], {"limits": limits}, {**WEIGHTED, "queue": {"max_wait": "300ms"}}, type="openai")
    )
    asked = {"messages": [user(text("quota", 1000))], "max_tokens": 10}
    assert [(await running.chat(**asked)).status for _ in range(3)] == [200, 200, 503]
    assert len(engine.started) == 2

    monkeypatch.setattr(window, "WINDOW", 1)
    running = await gateway(pool([engine], {"limits": limits}, WEIGHTED, type="openai"))
    answers = await asyncio.gather(*(running.chat(**asked) for _ in range(3)))
    assert [answer.status for answer in answers] == [200] * 3
    assert sum("x-gateway-queue-ms" in answer.headers for answer in answers) == 1


async def test_a_request_larger_than_the_whole_quota_is_left_to_the_provider(engines, gateway):
    running = await gateway(
        pool(await engines(1), {"limits": {"tokens_per_minute": 100}}, WEIGHTED, type="openai")
    )
    assert (await running.chat(max_tokens=10**18)).status == 200


async def test_a_provider_at_its_quota_leaves_the_requests_to_its_peer(engines, gateway):
    config = pool(await engines(2), model=WEIGHTED, type="openai")
    config["backends"]["a"]["limits"] = {"requests_per_minute": 1}
    config["backends"]["b"]["type"] = "vllm"
    running = await gateway(config)
    assert [await served_by(running, [user("Hi")]) for _ in range(30)].count("a") == 1


@pytest.mark.parametrize("stream", [True, False])
async def test_a_saturated_engine_is_sent_no_more_until_it_has_prefilled(engines, gateway, stream):
    (engine,) = await engines(1)
    running = await gateway(pool([engine], keys=keys(batch={"priority": 1})))
    await engine.report(vllm_metrics(waiting=2))
    requests = Requests(running, "ops")
    for name in "12":
        await requests.start(engine, name, "batch", tokens=8000, stream=stream)
    for name in "34":
        await requests.enqueue(name, "batch", tokens=8000, stream=stream)
    await requests.enqueue("chat", "ops")
    assert await requests.finish(engine) == ["1", "2", "chat", "3", "4"]


async def test_plain_requests_fill_an_engine_that_reports_none_waiting(engines, gateway):
    (engine,) = await engines(1)
    requests = Requests(await gateway(pool([engine])))
    await engine.report(vllm_metrics(kv_usage=1, cache_tokens=100_000))
    for number in range(14):
        requests.send(str(number), tokens=8000)
    # Eleven prompts fit in 95% of its KV cache.
    await eventually(lambda: len(engine.held) == 11)
    await waiting(requests.running, 3)
    assert len(await requests.finish(engine)) == 14
    assert engine.most_held == 11


async def test_a_provider_is_never_taken_to_be_saturated(engines, gateway):
    (engine,) = await engines(1)
    requests = Requests(await gateway(pool([engine], type="openai")))
    answers = [await requests.start(engine, name, tokens=20_000, stream=True) for name in "12345"]
    await requests.finish(engine)
    assert not any("x-gateway-queue-ms" in answer.result().headers for answer in answers)
    assert not engine.scrapes


@pytest.mark.parametrize("balance", ["weighted", "tokens"])
async def test_a_drained_backend_is_not_even_a_last_resort(engines, gateway, balance):
    drained, failing = await engines(2)
    config = pool([drained, failing], model={"balance": balance})
    config["backends"]["a"]["drain"] = True
    running = await gateway(config)
    assert {await served_by(running, [user(f"Hi {number}")]) for number in range(10)} == {"b"}
    await failing.fake.stop()
    assert (await running.chat()).status == 502

    running = await gateway(pool([drained], {"drain": True}, {"balance": balance}))
    for answer in (await running.chat(), await running.post("/tokenize", {"prompt": "Hi"})):
        assert (answer.status, answer.error["code"]) == (503, "overloaded")
        assert "drained" in answer.error["message"] and "retry-after" in answer.headers
    assert not drained.fake.requests


async def test_a_local_tokenizer_answers_for_a_drained_backend(engines, gateway, tokenizer):
    running = await gateway(pool(await engines(1), {"drain": True}, tokenizer))
    assert (await running.post("/tokenize", {"prompt": "Hi"})).json["count"] == 1


async def test_a_discovered_replica_takes_waiting_requests_unless_it_is_drained(
    backend, gateway, addresses, monkeypatch
):
    monkeypatch.setattr(pools, "DNS_INTERVAL", 0.02)
    first = await Engine().start(backend)
    drained, new = [await Engine().start(backend, host=f"127.0.0.{n}", port=first.fake.port) for n in (2, 3)]
    addresses.append("127.0.0.2")
    settings = {"url": f"http://pods.test:{first.fake.port}", "discover": "dns", "drain": ["127.0.0.2"]}
    requests = Requests(await gateway(pool([first], {**ONE_AT_A_TIME, **settings})))
    await requests.start(first, "running")
    queued = await requests.enqueue("waiting")
    addresses.append("127.0.0.3")
    await new.release_next()
    assert (await queued).status == 200 and not drained.started
    await requests.finish(first)


async def test_waiting_requests_follow_reloads(engines, gateway_process):
    old, new = await engines(2)
    running = await gateway_process(pool([old], ONE_AT_A_TIME))
    requests = Requests(running)
    await requests.start(old, "running")
    for name in "123":
        await requests.enqueue(name)

    async def reload(config, count):
        write_config(running.config_path, config)
        await logged(running, "was reloaded", count)
        await waiting(running, 3)

    # Neither a backend that is made anew nor a shorter queue forgets the requests that there are.
    await reload(pool([old], {**ONE_AT_A_TIME, "api_key": "rotated"}, {"queue": {"max_length": 1}}), 1)
    await reload(pool([old], {**ONE_AT_A_TIME, "drain": True}), 2)
    await old.release_next()
    config = pool([old, new], ONE_AT_A_TIME)
    config["backends"]["a"]["drain"] = True
    write_config(running.config_path, config)
    assert await requests.finish(new) == ["1", "2", "3"]
    assert old.started == ["hold running"]
    assert {task.result().status for task in requests.tasks.values()} == {200}


async def test_a_request_that_is_being_counted_follows_a_reload(engines, gateway_process):
    old, new = await engines(2)
    counting, reloaded = asyncio.Event(), asyncio.Event()

    async def tokenize(exchange):
        counting.set()
        await reloaded.wait()
        await exchange.reply({"count": 1, "tokens": [1]})

    old.fake.routes["/tokenize"] = tokenize
    access = keys(counted={"limits": {"tokens_per_minute": 5000}})
    running = await gateway_process(pool([old], keys=access))
    answer = asyncio.create_task(running.chat("counted"))
    await counting.wait()
    config = pool([old, new], keys=access)
    config["backends"]["a"]["drain"] = True
    write_config(running.config_path, config)
    await logged(running, "was reloaded")
    reloaded.set()
    assert (await answer).headers["x-gateway-backend"] == "b"


async def test_a_waiting_request_whose_model_is_renamed_does_not_move_to_a_pattern(engines, gateway_process):
    own, other = await engines(2)
    requests = Requests(running := await gateway_process(pool([own], ONE_AT_A_TIME)))
    await requests.start(own, "running")
    await requests.enqueue("1")
    config = pool([own, other], ONE_AT_A_TIME)
    config["models"] = {"renamed": {"targets": ["a"], "aliases": ["m"]}, "*": {"targets": ["b"]}}
    write_config(running.config_path, config)
    await logged(running, "was reloaded")
    await own.release_next()
    await eventually(lambda: len(own.started + other.started) == 2)
    assert other.started == []
    await requests.finish(own)


async def test_waiting_requests_outlive_their_model_and_a_shutdown(engines, gateway_process):
    (engine,) = await engines(1)
    config = pool([engine], ONE_AT_A_TIME)
    requests = Requests(running := await gateway_process(config))
    await requests.start(engine, "running")
    for name in "12":
        await requests.enqueue(name)
    write_config(running.config_path, {**config, "models": {"renamed": config["models"]["m"]}})
    await logged(running, "was reloaded")
    running.process.send_signal(signal.SIGTERM)
    await logged(running, "Stopping")
    assert await requests.finish(engine) == ["running", "1", "2"]
    assert {task.result().status for task in requests.tasks.values()} == {200}
    assert await running.process.wait() == 0
