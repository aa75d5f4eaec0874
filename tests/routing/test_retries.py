"""Names, weights, priorities, retries, ejection and cool-downs."""

import asyncio
import gc
import time
from collections import Counter

import pytest

from gateway.routing import pool
from gateway.wire.json_object import JsonObject
from tests.support.backend import free_port, sse
from tests.support.gateway import eventually, one_backend, several_backends
from tests.support.openai_backend import chunk, fails, says

FALLBACK = {"priority": 1}
TWO_CLIENTS = {name: {"key": name, "admin": True} for name in ("one", "other")}


async def served_by(running, times=1, **request):
    return [(await running.chat(**request)).headers.get("x-gateway-backend") for _ in range(times)]


async def is_ejected(running, name):
    return await running.metric("gateway_backend_up", "one", backend=name) == 0


async def test_an_exact_name_beats_a_pattern_and_a_longer_pattern_a_shorter(backend, gateway):
    fake = await backend(says())
    config = several_backends([(fake, {})] * 3, default_model="gpt-4")
    config["models"] = {"g*": {"targets": ["a"]}, "gpt-*": {"targets": ["b"]}, "gpt-4": {"targets": ["c"]}}
    running = await gateway(config)
    names = ["gemma", "gpt-5", "gpt-4", None]
    assert [(await served_by(running, model=name))[0] for name in names] == ["a", "b", "c", "c"]
    assert [seen.json["model"] for seen in fake.requests] == ["gemma", "gpt-5", "gpt-4", "gpt-4"]
    assert (await running.chat(model="llama")).error["code"] == "model_not_found"


async def test_weights_share_the_load_and_a_fallback_gets_none(backend, gateway):
    fake = await backend(says())
    targets = [(fake, {"weight": 3}), (fake, {}), (fake, FALLBACK), (fake, {"weight": 0})]
    served = await served_by(await gateway(several_backends(targets)), 400)
    assert set(served) == {"a", "b"}
    assert 245 < served.count("a") < 355  # Six standard deviations.


async def test_least_busy_avoids_the_replica_that_is_working(backend, gateway):
    async def holds_the_first(exchange):
        await (exchange.until_closed() if len(fake.requests) == 1 else says()(exchange))

    fake = await backend(holds_the_first)
    running = await gateway(several_backends([(fake, {}), (fake, {})], model={"balance": "least_busy"}))
    held = asyncio.create_task(running.chat())
    await eventually(lambda: fake.requests)
    (idle,) = set(await served_by(running, 12))
    assert await running.metric("gateway_requests_in_flight", backend=idle) == 0
    held.cancel()


async def test_least_busy_spreads_a_burst_that_waits_to_be_counted(backend, gateway):
    all_picked, counts = asyncio.Event(), []

    async def counts_late(exchange):
        counts.append(exchange)
        await all_picked.wait()
        await exchange.reply({"count": 1, "tokens": [1]})

    fake = await backend(says(), {"/tokenize": counts_late})
    keys = {"k": {"key": "k", "limits": {"tokens_per_minute": 5000}}}
    running = await gateway(several_backends([(fake, {})] * 4, "vllm", {"balance": "least_busy"}, keys=keys))
    burst = asyncio.gather(*(running.chat("k", max_tokens=5) for _ in range(40)))
    await eventually(lambda: len(counts) == 40)
    all_picked.set()
    assert Counter(answer.headers["x-gateway-backend"] for answer in await burst) == dict.fromkeys("abcd", 10)


async def test_prefix_keeps_a_conversation_on_one_replica_across_gateways(backend, gateway):
    config = several_backends([(await backend(says()), {})] * 4, model={"balance": "prefix"})
    gateways, homes = [await gateway(config), await gateway(config)], set()
    for conversation in range(20):
        messages = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": f"#{conversation}"},
        ]
        first = await served_by(gateways[0], messages=messages)
        messages += [{"role": "assistant", "content": "Yes"}, {"role": "user", "content": "More"}]
        assert await served_by(gateways[1], messages=messages) == first
        homes.update(first)
    assert len(homes) > 2


async def test_when_goes_first_for_matching_requests_and_body_edits_apply(backend, gateway):
    fake = await backend(says())
    edits = {"defaults": {"priority": 9, "seed": 1}, "set": {"kwargs": {"a": 1}}, "remove": ["user"]}
    batch = {"when": {"headers": {"X-Tier": "batch"}}, "body": edits, "priority": 5}
    running = await gateway(several_backends([(fake, {}), (fake, batch)]))
    assert await served_by(running, headers={"x-tier": "other"}) == ["a"]
    assert await served_by(running, headers={"x-tier": "batch"}, seed=7, user="u", kwargs={"b": 2}) == ["b"]
    sent = fake.requests[1].json
    assert (sent["priority"], sent["seed"], sent["kwargs"], "user" in sent) == (9, 7, {"b": 2, "a": 1}, False)


@pytest.mark.parametrize("status", [401, 408, 429, 500, 502, 503, 504, 529])
async def test_a_failure_goes_to_the_fallback(backend, gateway, status):
    targets = [(await backend(fails(status)), {}), (await backend(says()), FALLBACK)]
    answer = await (await gateway(several_backends(targets))).chat()
    assert (answer.status, answer.headers["x-gateway-backend"], answer.headers["x-gateway-attempts"]) == (
        200,
        "b",
        "2",
    )


@pytest.mark.parametrize("status", [400, 413, 422])
async def test_a_refusal_is_final(backend, gateway, status):
    fake = await backend(fails(status))
    assert (await (await gateway(several_backends([(fake, {}), (fake, FALLBACK)]))).chat()).status == status
    assert len(fake.requests) == 1


@pytest.mark.parametrize(("targets", "attempts"), [(1, 1), (1, 4), (2, 3), (4, 2)])
async def test_a_backend_that_always_fails_gets_exactly_attempts_calls(backend, gateway, targets, attempts):
    fake = await backend(fails(500))
    running = await gateway(several_backends([(fake, {})] * targets, model={"attempts": attempts}))
    assert (await running.chat()).status == 500
    assert len(fake.requests) == await running.metric("gateway_attempts_total") == attempts


async def test_an_error_before_any_content_goes_to_the_fallback_unseen(backend, gateway):
    broken = [chunk(role="assistant", content="", refusal=None), sse({"error": {"message": "OOM"}})]
    targets = [(await backend(lambda seen: seen.stream(broken)), {}), (await backend(says()), FALLBACK)]
    answer = await (await gateway(several_backends(targets))).chat(stream=True)
    assert (answer.headers["x-gateway-backend"], answer.events[-1]) == ("b", "[DONE]")
    assert answer.body.count(b'"role"') == 1
    assert b"OOM" not in answer.body


async def test_a_first_byte_timeout_is_never_retried_on_the_same_target(backend, gateway):
    fake = await backend(lambda exchange: exchange.until_closed())
    answer = await (await gateway(one_backend(fake.url, backend={"timeouts": {"first_byte": 0.3}}))).chat()
    assert (answer.status, answer.error["code"], len(fake.requests)) == (504, "backend_timeout", 1)


async def test_a_stalled_stream_ends_with_a_timeout_event(backend, gateway):
    async def stalls(exchange):
        await exchange.start()
        await exchange.send(chunk(content="Hel"))
        await exchange.until_closed()

    running = await gateway(one_backend((await backend(stalls)).url, backend={"timeouts": {"idle": 0.2}}))
    assert (await running.chat(stream=True)).events[-1]["error"]["code"] == "backend_timeout"


async def test_a_short_retry_after_is_waited_for(backend, gateway):
    called_at = []

    async def asks_for_a_second(exchange):
        called_at.append(time.monotonic())
        await (says() if called_at[1:] else fails(429, headers={"retry-after": 1}))(exchange)

    assert (await (await gateway(one_backend((await backend(asks_for_a_second)).url))).chat()).status == 200
    assert called_at[1] - called_at[0] > 0.95


async def test_when_every_target_cools_down_the_client_hears_the_earliest_recovery(backend, gateway):
    fakes = [await backend(fails(429, "Slow down", {"retry-after": wait})) for wait in (60, 600)]
    running = await gateway(several_backends([(fakes[0], {}), (fakes[1], FALLBACK)]))
    first, second = await running.chat(), await running.chat()
    assert (first.error["message"], second.error["code"]) == ("Slow down", "rate_limit_exceeded")
    for answer in (first, second):
        assert answer.status == 429
        assert 40 < int(answer.headers["retry-after"]) <= 60
    assert [len(fake.requests) for fake in fakes] == [1, 1]


@pytest.mark.parametrize("status", [500, 503])
async def test_a_failing_replica_is_ejected_and_probed_back_in(backend, gateway, status):
    sick = await backend(fails(status), routes={"/v1/models": fails(503), "/health": fails(503)})
    running = await gateway(several_backends([(sick, {}), (await backend(says()), FALLBACK)]))
    assert await served_by(running, 3) == ["b"] * 3
    await eventually(lambda: is_ejected(running, "a"))
    assert (await served_by(running, 3), len(sick.requests)) == (["b"] * 3, 3)
    sick.handler, sick.routes = says(), {}
    await eventually(lambda: running.metric("gateway_backend_up", backend="a"))
    assert await served_by(running) == ["a"]


async def breaks_after_a_token(exchange):
    await exchange.start()
    await exchange.send(chunk(content="Hel"))
    await asyncio.sleep(0.02)
    exchange.reset()


@pytest.mark.parametrize("handler", [fails(500), breaks_after_a_token])
async def test_a_replica_that_answers_probes_but_fails_where_its_peer_does_not(backend, gateway, handler):
    running = await gateway(
        several_backends([(await backend(handler), {}), (await backend(says()), {})], keys=TWO_CLIENTS)
    )

    async def traffic_ejects_it():
        for client in TWO_CLIENTS:
            await running.chat(client, stream=True)
        return await is_ejected(running, "a")

    await eventually(traffic_ejects_it)


async def test_a_hung_replica_is_ejected_although_clients_leave_before_any_timeout(
    backend, gateway, monkeypatch
):
    monkeypatch.setattr(pool, "PROBE_TIMEOUT", 0.1)
    hung = await backend(lambda exchange: exchange.until_closed())
    running = await gateway(several_backends([(hung, {}), (await backend(says()), FALLBACK)], "vllm"))
    hung.routes = {"/health": hung.handler}
    clients = [asyncio.create_task(running.chat()) for _ in range(3)]
    await eventually(lambda: len(hung.requests) == 3)
    for client in clients:
        client.cancel()
    await eventually(lambda: is_ejected(running, "a"))


async def test_streams_that_break_for_one_client_eject_nothing(backend, gateway):
    fake = await backend(lambda seen: (breaks_after_a_token if seen.json.get("poison") else says())(seen))
    running = await gateway(several_backends([(fake, {}), (fake, FALLBACK)], keys=TWO_CLIENTS))
    for _ in range(4):
        assert "error" in (await running.chat("one", stream=True, poison=True)).events[-1]
    assert await served_by(running, key="other") == ["a"]


@pytest.mark.parametrize(
    "poisoned", [fails(500), fails(502), fails(503), lambda exchange: exchange.writer.close()]
)
@pytest.mark.parametrize("has_fallback", [False, True])
async def test_one_clients_bad_requests_eject_nothing(backend, gateway, poisoned, has_fallback):
    fake = await backend(lambda exchange: (poisoned if exchange.json.get("poison") else says())(exchange))
    other = (await backend(says()), FALLBACK) if has_fallback else (fake, {})
    running = await gateway(several_backends([(fake, {}), other]))
    for _ in range(6):
        assert ((await running.chat(poison=True)).status == 200) == has_fallback
    assert await running.metric("gateway_backend_up") == 2


@pytest.mark.parametrize(
    ("edits", "sent"),
    [
        ({"set": {"max_tokens": 100}}, {"max_tokens": 100}),
        ({"remove": ["max_tokens"]}, {}),
        ({"defaults": {"max_tokens": 100}}, {"max_completion_tokens": 9000}),
    ],
)
async def test_an_edit_covers_every_spelling_of_the_maximum(backend, gateway, edits, sent):
    fake = await backend(says())
    await (await gateway(several_backends([(fake, {"body": edits})]))).chat(max_completion_tokens=9000)
    assert {name: value for name, value in fake.requests[0].json.items() if "max" in name} == sent


async def test_a_failover_leaves_no_cycle_that_keeps_the_body(backend, gateway):
    targets = [(await backend(fails(429)), {}), (await backend(says()), FALLBACK)]
    running = await gateway(several_backends(targets))

    def bodies():
        return sum(type(each) is JsonObject for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = bodies()
        await served_by(running, 3)
        assert bodies() == before
    finally:
        gc.enable()


async def test_when_all_are_ejected_they_are_still_tried(backend, gateway):
    port = free_port()
    running = await gateway(one_backend(f"http://127.0.0.1:{port}"))
    await served_by(running, 3)
    await eventually(lambda: is_ejected(running, "b"))
    await backend(says(), port=port)
    assert await served_by(running) == ["b"]


async def test_a_prompt_is_counted_by_the_replica_that_serves_it(backend, gateway, addresses):
    count = {"/tokenize": {"count": 1, "tokens": [1]}}
    first = await backend(says(), count)
    second = await backend(says(), count, host="127.0.0.2", port=first.port)
    addresses.append("127.0.0.2")
    keys = {"k": {"key": "k", "limits": {"tokens_per_minute": 5000}}}
    running = await gateway(
        one_backend(f"http://pods.test:{first.port}", "vllm", {"discover": "dns"}, keys=keys)
    )
    for number in range(30):
        await running.chat("k", messages=[{"role": "user", "content": f"#{number}"}])
    for fake in first, second:
        paths = Counter(seen.path for seen in fake.requests)
        assert paths["/tokenize"] == paths["/v1/chat/completions"] > 0


async def test_dns_discovery_follows_the_addresses_of_a_name(backend, gateway, addresses, monkeypatch):
    first = await backend(says())
    second = await backend(says(), host="127.0.0.2", port=first.port)
    monkeypatch.setattr(pool, "DNS_INTERVAL", 0.02)
    running = await gateway(one_backend(f"http://pods.test:{first.port}", backend={"discover": "dns"}))

    async def reaches(*fakes):
        first.requests.clear()
        second.requests.clear()
        assert set(await served_by(running, 20)) == {"b"}
        return tuple(fake for fake in (first, second) if fake.requests) == fakes

    assert await reaches(first)
    addresses.append("127.0.0.2")
    await eventually(lambda: reaches(first, second))
    addresses.remove("127.0.0.1")
    await eventually(lambda: reaches(second))
    assert second.requests[0].headers["host"] == f"pods.test:{first.port}"
