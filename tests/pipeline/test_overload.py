"""One client cannot harm a worker. The cases about memory run in a process that has a cap on it."""

import asyncio
import gzip
import json
import resource

import anthropic
import pytest

from tests.support.gateway import eventually, one_backend, several_backends
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import HI, chunk, completion, says
from tests.support.redis import RedisServer

MIB = 2**20
MEMORY_CAP = 1024 * MIB
COUNT = {"/tokenize": {"count": 9, "tokens": list(range(9)), "max_model_len": 8192}}


def keys(**limits):
    return {"greedy": {"key": "greedy", "limits": limits or None}, "other": {"key": "other", "admin": True}}


@pytest.fixture
def capped(gateway_process):
    return lambda config: gateway_process(config, limits={resource.RLIMIT_DATA: MEMORY_CAP})


@pytest.fixture
def connect(cleanup):
    """Sends a chat on a raw connection, which reads nothing unless it is told to."""

    async def send(running, body, length=None, key="greedy"):
        reader, writer = await asyncio.open_connection("127.0.0.1", int(running.url.rpartition(":")[2]))
        cleanup.callback(lambda: writer.transport.abort())  # A writer that is collected closes its socket.
        data = json.dumps(body).encode() if body else b""
        head = f"POST /v1/chat/completions HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {key}\r\n"
        writer.write(f"{head}content-length: {length or len(data)}\r\n\r\n".encode() + data)
        return reader, writer

    return send


async def status_of(reader):
    return int((await reader.readline()).split()[1])


def bomb(size):
    return gzip.compress(
        json.dumps({"messages": [{"role": "user", "content": "a " * (size // 2)}]}).encode(), 1
    )


@pytest.mark.parametrize("limit", ["requests_per_minute", "concurrent", "tokens_per_minute"])
async def test_a_key_over_a_limit_is_refused_before_its_body_is_read(backend, gateway, connect, limit):
    fake = await backend(says() if limit == "tokens_per_minute" else lambda exchange: exchange.until_closed())
    running = await gateway(one_backend(fake.url, keys=keys(**{limit: 1})))
    reader, _ = await connect(running, {"messages": HI})
    await (status_of(reader) if limit == "tokens_per_minute" else eventually(lambda: fake.requests))
    reader, _ = await connect(running, None, length=30 * MIB)
    assert await status_of(reader) == 429


async def test_a_key_over_its_limit_makes_no_calls_to_count(backend, gateway):
    fake = await backend(says(), COUNT)
    running = await gateway(
        one_backend(fake.url, "vllm", keys=keys(requests_per_minute=1, tokens_per_minute=999))
    )
    assert (await running.chat("greedy")).status == 200
    fake.requests.clear()
    answer = await running.post("/v1/completions", {"prompt": [str(n) for n in range(256)]}, key="greedy")
    assert (answer.status, fake.requests) == (429, [])


async def test_a_prompt_is_counted_once_for_targets_that_are_sent_the_same(backend, gateway):
    fakes = [await backend(lambda exchange: exchange.reply({}, 500), COUNT) for _ in range(3)]
    settings = several_backends([(fake, {}) for fake in fakes], "vllm", keys=keys(tokens_per_minute=999))
    answer = await (await gateway(settings)).chat("greedy")
    paths = [seen.path for fake in fakes for seen in fake.requests]
    assert (answer.headers["x-gateway-attempts"], paths.count("/tokenize")) == ("3", 1)


async def test_the_replica_is_picked_after_the_count(backend, gateway):
    counting, may_go_on = [], asyncio.Event()

    async def slow_count(exchange):
        counting.append(exchange)
        await may_go_on.wait()
        await exchange.reply(COUNT["/tokenize"])

    fakes = [await backend(says(), {"/tokenize": slow_count}) for _ in range(2)]
    settings = several_backends([(fake, {}) for fake in fakes], "vllm", keys=keys(tokens_per_minute=999))
    running = await gateway(settings)
    waiting = asyncio.create_task(running.chat("greedy"))
    await eventually(lambda: counting)
    (first,) = [fake for fake in fakes if fake.requests]
    first.handler = lambda exchange: exchange.reply({}, 429, {"retry-after": 60})
    while len(first.requests) < 2:
        await running.chat("other")
    may_go_on.set()
    assert ((await waiting).headers["x-gateway-attempts"], len(first.requests)) == ("1", 2)


async def test_large_bodies_and_batches_stay_within_a_memory_cap(backend, capped):
    fake = await backend(
        lambda exchange: exchange.until_closed() if len(exchange.body) > MIB else says()(exchange)
    )
    limited = {"limited": {"key": "limited", "limits": {"requests_per_minute": 1}}}
    config = one_backend(fake.url, keys=keys() | limited, server={"max_buffered": "150MiB"})
    config["models"]["t"] = {"tokenizer": SMOLLM2}
    running = await capped(config | {"default_model": "m"})

    for path, body, words in [
        ("/v1/completions", {"prompt": ["a"] * 2_000_000}, "limit is 16384"),
        ("/v1/embeddings", {"input": ["a"] * 20_000}, "limit is 16384"),
        ("/detokenize", {"model": "t", "tokens": [1] * 10_000_000}, "4000000 values"),
        ("/detokenize", {"model": "t", "tokens": [46778] * 1_000_000}, "server.max_body"),
        ("/detokenize", {"model": "t", "tokens": [[46778] * 1000] * 1000}, "server.max_body"),
    ]:
        answer = await running.post(path, json.dumps(body, separators=(",", ":")).encode(), key="other")
        assert answer.status in (400, 413) and words in answer.error["message"], answer.body

    body, headers = bomb(30 * MIB), {"content-encoding": "gzip"}

    def flood(key):
        return [running.post("/v1/chat/completions", body, key=key, headers=headers) for _ in range(100)]

    await running.chat("limited")
    assert {answer.status for answer in await asyncio.gather(*flood("limited"))} == {429}

    tasks = [asyncio.create_task(each) for each in flood("greedy")]
    await eventually(lambda: sum(task.done() for task in tasks) >= 97, 100)
    refusals = [task.result() for task in tasks if task.done()]
    assert {(each.status, each.error["code"], each.headers["retry-after"]) for each in refusals} == {
        (503, "overloaded", "1")
    }
    assert (await running.chat("other")).status == 200
    for task in tasks:
        task.cancel()


async def test_unread_answers_count_against_the_key_and_the_worker(backend, capped, connect):
    large = json.dumps(completion("x" * 40 * MIB)).encode()
    fake = await backend(
        lambda exchange: exchange.reply(large) if "large" in exchange.json else says()(exchange)
    )
    one = {"one": {"key": "one", "limits": {"concurrent": 1}}}
    running = await capped(one_backend(fake.url, keys=keys() | one, server={"max_buffered": "256MiB"}))
    asks = {"messages": HI, "large": True}

    reader, _ = await connect(running, asks, key="one")
    assert await status_of(reader) == 200
    assert (await running.chat("one")).status == 429

    statuses = [await status_of((await connect(running, asks))[0]) for _ in range(30)]
    assert statuses == [200] * 4 + [503] * 26
    assert (await running.chat("other")).status == 200
    assert await running.metric("gateway_backend_up", "other") == 1

    await reader.readuntil(b"\r\n\r\n")
    assert await reader.readexactly(len(large)) == large
    assert (await running.chat("one")).status == 200


async def test_unread_streams_count_against_the_worker(backend, gateway, connect):
    async def endless(exchange):
        await exchange.start()
        while True:
            await exchange.send(chunk(content="x" * 60_000))

    server = {"max_body": "100KiB", "max_buffered": "400KiB"}
    running = await gateway(one_backend((await backend(endless)).url, keys=keys(), server=server))
    for _ in range(8):
        await connect(running, {"messages": HI, "stream": True})

    async def some_were_ended():
        return await running.metric("gateway_requests_total", "other") >= 4

    await eventually(some_were_ended)


async def test_room_is_given_back_however_a_request_ends(backend, gateway, connect):
    server = {"max_body": "100KiB", "max_buffered": "400KiB"}
    running = await gateway(one_backend((await backend(says())).url, keys=keys(), server=server))
    large = [{"role": "user", "content": "x" * 90_000}]
    stalled = [await connect(running, None, length=100_000) for _ in range(3)]

    async def gets(status):
        return (await running.chat("greedy", messages=large)).status == status

    await eventually(lambda: gets(503))
    assert (await running.chat("other", messages=[{"role": "user", "content": "x" * 70_000}])).status == 200
    for _, writer in stalled:
        writer.close()
    await eventually(lambda: gets(200))
    for model in ["m", "unknown"] * 5:
        assert (await running.chat("greedy", model=model, messages=large)).status in (200, 404)


async def test_anthropics_sdk_does_not_wait_for_a_spent_budget(backend, gateway, cleanup, tmp_path):
    store = {"url": cleanup.enter_context(RedisServer(tmp_path)).url}
    budget = {"k": {"key": "k", "budget": {"usd": 1}}}
    model = {"price": {"input": 0, "output": 1_000_000}}
    running = await gateway(one_backend((await backend(says())).url, model=model, keys=budget, store=store))
    with pytest.raises(anthropic.RateLimitError) as raised:
        await (
            running.anthropic("k")
            .with_options(max_retries=2)
            .messages.create(model="m", messages=HI, max_tokens=5)
        )
    assert raised.value.response.headers["x-should-retry"] == "false"
