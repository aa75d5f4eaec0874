"""Several gateways in front of the same replicas, with a real Redis and without one."""

import asyncio
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.scheduling import peers, sharing
from gateway.scheduling.conversations import Conversations, Turn
from gateway.scheduling.prompt import Outline
from gateway.scheduling.replica_state import ReplicaState
from tests.support.backend import free_port
from tests.support.gateway import eventually
from tests.support.scheduling import Requests, assistant, keys, pool, served_by, system, text, user, waiting
from tests.support.serving import logged

DOCUMENTS = [system(text(number, 1000)) for number in range(10)]


async def heard(redis):
    """Returns once the gateways have had the time to pass on what has just happened."""
    await asyncio.sleep(10 * sharing.SEND_INTERVAL)
    await eventually(lambda: redis.client.info("clients")["blocked_clients"] >= 2)


async def test_gateways_learn_each_others_caches_and_a_new_one_catches_up(
    engines, gateway, redis, either_form
):
    config = pool(await engines(4), model=either_form, store={"url": redis.url})
    one, other = await gateway(config), await gateway(config)
    await heard(redis)
    homes = [await served_by(one, [document, user("First?")]) for document in DOCUMENTS]
    late = await gateway(config)
    await heard(redis)
    for running, question in ((other, "Second?"), (late, "Third?")):
        assert [await served_by(running, [document, user(question)]) for document in DOCUMENTS] == homes


async def test_the_store_holds_only_hashes_under_a_versioned_key_that_expires(
    engines, gateway, redis, tokenizer
):
    config = pool(await engines(1), model=tokenizer, store={"url": redis.url}, keys=keys(confidential={}))
    one, other = await gateway(config), await gateway(config)
    await heard(redis)
    first = [system("The time is 09:00. " + "Confidential plans. " * 200), user("Confidential?")]
    await served_by(one, first, key="confidential")
    await heard(redis)
    changed = [system(first[0]["content"].replace("09", "10")), first[1], assistant("Yes"), user("Why?")]
    answer = await other.chat("confidential", messages=changed)
    assert answer.headers["x-gateway-cache-miss"].startswith("reason=prompt_changed; message=0; token=0; ")
    assert redis.keys("*") == ["gateway:v1:scheduling"] and redis.client.ttl(sharing.STREAM) > 0
    stored = b"".join(fields[b"message"] for _, fields in redis.client.xrange(sharing.STREAM))
    assert b"onfidential" not in stored and b"127.0.0.1" not in stored and len(stored) < 2000


async def test_a_gateway_avoids_the_replica_that_another_has_just_loaded(engines, gateway, redis):
    fleet = dict(zip("ab", await engines(2), strict=True))
    config = pool(fleet.values(), store={"url": redis.url})
    requests, other = Requests(await gateway(config)), await gateway(config)
    requests.send("long", tokens=200_000, stream=True)
    busy = await eventually(lambda: next((name for name, engine in fleet.items() if engine.held), None))
    await heard(redis)
    assert busy not in {await served_by(other, [user(f"Hi {number}")]) for number in range(10)}
    await requests.finish(fleet[busy])


@pytest.mark.parametrize("store", ["none", "down", "frozen"])
async def test_gateways_that_share_nothing_keep_conversations_in_place(
    engines, gateway, redis, cleanup, store
):
    urls = {"none": None, "down": f"redis://127.0.0.1:{free_port()}", "frozen": redis.url}
    if store == "frozen":
        cleanup.enter_context(redis.frozen())
    config = pool(await engines(4), store=urls[store] and {"url": urls[store]})
    gateways, chance, used = [await gateway(config), await gateway(config)], random.Random(0), set()
    for number in range(12):
        messages, replicas = [DOCUMENTS[0], user(text(("task", number), 1500))], []
        for turn in range(5):
            running = gateways[turn % 2] if number == 0 else chance.choice(gateways)
            replicas.append(await served_by(running, messages))
            messages = [*messages, assistant("Done"), user(text((number, turn), 500))]
        assert len(set(replicas)) == 1
        used.add(replicas[0])
    assert len(used) > 1


@pytest.mark.parametrize("balance", ["weighted", "tokens"])
async def test_max_concurrent_holds_over_all_gateways(engines, gateway, redis, balance):
    (engine,) = await engines(1)
    config = pool([engine], {"max_concurrent": 3}, {"balance": balance}, store={"url": redis.url})
    senders = [Requests(await gateway(config)) for _ in range(3)]
    tasks = [senders[number % 3].send(str(number)) for number in range(18)]
    await eventually(lambda: len(engine.held) == 3)
    for each in senders:
        await each.finish(engine)
    assert [task.result().status for task in tasks] == [200] * 18
    assert engine.most_held == 3


async def test_a_quota_is_shared_and_never_mixes_with_a_key_of_its_name(engines, gateway, redis):
    access = keys(a={"limits": {"requests_per_minute": 100}})
    config = pool(
        await engines(1), {"limits": {"requests_per_minute": 3}}, {"queue": {"max_wait": "50ms"}}, keys=access
    )
    gateways = [await gateway({**config, "store": {"url": redis.url}}) for _ in range(2)]
    assert [(await gateways[number % 2].chat("a")).status for number in range(5)] == [200, 200, 200, 503, 503]
    assert redis.keys("*:requests") == ["gateway:v1:backend:{a}:requests", "gateway:v1:{a}:requests"]


async def test_a_backlog_in_one_gateway_does_not_starve_a_better_priority_in_another(engines, gateway, redis):
    (engine,) = await engines(1)
    config = pool([engine], {"max_concurrent": 1}, keys=keys(batch={"priority": 1}), store={"url": redis.url})
    batch, urgent = Requests(await gateway(config), "ops"), Requests(await gateway(config), "ops")
    await batch.start(engine, "running", "batch")
    for name in "123":
        await batch.enqueue(name, "batch")
    await urgent.enqueue("urgent", "ops")
    await heard(redis)
    assert await batch.finish(engine) == ["running", "urgent", "1", "2", "3"]


async def test_a_request_for_an_idle_replica_does_not_wait_behind_a_peers_queue(engines, gateway, redis):
    full, idle = await engines(2)
    targets = ["a", {"backend": "b", "when": {"headers": {"x-tier": "gold"}}}]
    config = pool([full, idle], {"max_concurrent": 1}, {"targets": targets}, store={"url": redis.url})
    one, other = Requests(await gateway(config)), Requests(await gateway(config))
    await one.start(full, "running")
    await other.enqueue("first")
    await one.enqueue("second")
    await heard(redis)
    answer = await one.running.chat(headers={"x-tier": "gold"})
    assert (answer.headers["x-gateway-backend"], answer.headers.get("x-gateway-queue-ms")) == ("b", None)
    await one.finish(full)
    await other.finish(full)


async def test_sharing_resumes_after_the_store_restarts(engines, gateway_process, gateway, redis):
    (engine,) = await engines(1)
    config = pool([engine], {"max_concurrent": 1}, store={"url": redis.url})
    one, other = Requests(await gateway_process(config)), Requests(await gateway(config))
    await heard(redis)
    redis.stop()
    await logged(one.running, "Scheduling cannot be shared")
    await one.start(engine, "during the outage")
    redis.start()
    await logged(one.running, "Scheduling is shared")
    await heard(redis)
    await other.enqueue("afterwards")
    assert await other.finish(engine) == ["during the outage", "afterwards"]
    await waiting(other.running, 0)
    assert "store-secret" not in one.running.log.read_text()


async def test_workers_share_max_concurrent(engines, gateway_process, redis):
    (engine,) = await engines(1)
    running = await gateway_process(
        pool([engine], {"max_concurrent": 2}, store={"url": redis.url}), "--workers", "2"
    )
    await logged(running, "Models:")
    requests = Requests(running)
    tasks = [requests.send(str(number)) for number in range(12)]
    await waiting(running, 10)
    await requests.finish(engine)
    assert [task.result().status for task in tasks] == [200] * 12 and engine.most_held == 2


def two_peers():
    state = ReplicaState("replica", lambda: None)
    sender, receiver = peers.Peers({}, Conversations()), peers.Peers({"replica": state}, Conversations())
    sender.connect()
    return sender, receiver, state


@given(st.lists(st.tuples(st.integers(0, 3), st.booleans(), st.booleans())))
def test_a_heartbeat_mends_whatever_was_lost(steps):
    """Each step advances one request, and says whether its message is lost and whether it is repeated."""
    (sender, receiver, state), stages = two_peers(), dict.fromkeys(range(4), 0)
    for slot, is_lost, is_repeated in steps:
        number = slot + 4 * (stages[slot] // 3)
        events = [
            peers.Started(number, "replica", 600, [1, slot + 2], 0, True),
            peers.FirstToken(number),
            peers.Ended(number, True, 0),
        ]
        sender.tell(events[stages[slot] % 3])
        stages[slot] += 1
        for message in sender.take_messages({}, 0) * (0 if is_lost else 1 + is_repeated):
            receiver.receive(message, 0)
    sender.connect()
    for message in sender.take_messages({}, 100):
        receiver.receive(message, 100)
    assert state.running == sum(stage % 3 > 0 for stage in stages.values())
    receiver.forget_silent(101 + peers.SILENCE_TIMEOUT)
    assert (state.running, state.context_tokens, len(state.prefill), len(state.cache.held)) == (0, 0, 0, 0)


@pytest.mark.parametrize("byte", [0x00, 0x7F, 0x90, 0xA1, 0xC0, 0xCB, 0xCF, 0xFF])
def test_a_damaged_message_does_no_lasting_harm(byte):
    sender, receiver, state = two_peers()
    sender.tell(peers.Started(1, "replica", 600, [1, 2], 0, True))
    sender.tell(peers.Served(Turn(1, "replica", 600, [1, 2], Outline([3, 4, 5], 1, [1], 6, 7, 8))))
    (message,) = sender.take_messages({peers.lane_id([state]): peers.QueueHead(0, 0)}, 0)
    for position in range(len(message)):
        receiver.receive(message[:position] + bytes([byte]) + message[position + 1 :], 0)
        receiver.forget_silent(1 + peers.SILENCE_TIMEOUT)
        assert (state.running, len(state.cache.held), receiver.head([state])) == (0, 0, None)
