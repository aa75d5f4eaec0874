"""Keys and limits as a client meets them."""

import asyncio
import signal
from collections import Counter
from hashlib import sha256

import anthropic
import openai
import pytest

from tests.support.gateway import eventually, one_backend, several_backends, write_config
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import HI, chunk, completion, fails, says, usage
from tests.support.redis import PASSWORD

KEY = "team-secret"
COUNT = {"/tokenize": {"count": 9, "tokens": list(range(9)), "max_model_len": 8192}}
CENT_A_TOKEN = {"price": {"input": 10_000, "output": 10_000}}


def config(fake, store=None, on_failure="allow", model=None, **key):
    """A fake with `COUNT` finds 9 tokens in every prompt, and `says` uses 11 in all."""
    model = {"tokenizer": "backend:b" if fake.routes else None, **(model or {})}
    settings = one_backend(fake.url, "vllm", model=model, keys={"team": {"key": KEY, **key}})
    if store is not None:
        settings["store"] = {"url": store.url, "on_failure": on_failure}
    return settings


@pytest.fixture(params=["memory", "redis"])
def store(request):
    return request.getfixturevalue("redis") if request.param == "redis" else None


async def tokens_left(running):
    answer = await running.post("/tokenize", {"model": "m", "prompt": "Hi"}, key=KEY)
    return int(answer.headers["x-ratelimit-remaining-tokens"]) if answer.status == 200 else None


async def until_tokens_left(running, *allowed):
    async def settled():
        return await tokens_left(running) in allowed

    await eventually(settled, 10)


def waits_for(event, used=None):
    async def handler(exchange):
        await event.wait()
        await exchange.reply(completion(used=used))

    return handler


async def test_a_key_is_needed_and_never_reaches_the_backend(gateway, backend):
    fake = await backend(says())
    keys = {"team": {"key": KEY}, "hashed": {"key_sha256": sha256(b"other-secret").hexdigest()}}
    running = await gateway(one_backend(fake.url, keys=keys))
    assert (await running.chat()).error["code"] == "invalid_api_key"
    with pytest.raises(openai.AuthenticationError):
        await running.openai("wrong").chat.completions.create(model="m", messages=HI)
    with pytest.raises(anthropic.AuthenticationError):
        await running.anthropic("wrong").messages.create(model="m", messages=HI, max_tokens=5)
    assert not fake.requests
    for answer in (await running.chat(KEY), await running.chat(headers={"x-api-key": "other-secret"})):
        assert answer.status == 200 and not [name for name in answer.headers if "ratelimit" in name]
    assert not any("secret" in str(request.headers) for request in fake.requests)


async def test_a_forbidden_model_looks_like_an_unknown_one(gateway, backend):
    settings = config(await backend(says()), models=["m"])
    settings["models"]["private"] = {"targets": ["b"]}
    running = await gateway(settings)
    answer = await running.chat(KEY, model="private")
    assert (answer.status, answer.error["code"]) == (404, "model_not_found")
    assert [model["id"] for model in (await running.get("/v1/models", key=KEY)).json["data"]] == ["m"]


async def test_requests_over_the_limit_get_a_429_in_each_dialect(gateway, backend, store):
    fake = await backend(says())
    running = await gateway(config(fake, store, limits={"requests_per_minute": 2}))
    answers = [await running.chat(KEY), await running.chat(KEY, stream=True), await running.chat(KEY)]
    assert [answer.status for answer in answers] == [200, 200, 429]
    assert [answer.headers["x-ratelimit-remaining-requests"] for answer in answers] == ["1", "0", "0"]
    assert answers[2].error["code"] == "rate_limit_exceeded"
    assert 30 < int(answers[2].headers["retry-after"]) <= 60
    with pytest.raises(anthropic.RateLimitError):
        await running.anthropic(KEY).messages.create(model="m", messages=HI, max_tokens=5)
    assert len(fake.requests) == 2


@pytest.mark.parametrize("stream", [False, True])
async def test_the_maximum_is_reserved_and_real_usage_is_charged(gateway, backend, store, stream):
    running = await gateway(config(await backend(says(), COUNT), store, limits={"tokens_per_minute": 1000}))
    answer = await running.chat(KEY, max_tokens=100, n=2, stream=stream)
    assert answer.headers["x-ratelimit-remaining-tokens"] == str(1000 - 9 - 200)
    await until_tokens_left(running, 989)
    answer = await running.chat(KEY, max_tokens=992, stream=stream)
    assert (answer.status, answer.error["code"]) == (400, "exceeds_token_limit")


async def test_an_estimate_over_the_limit_is_served(gateway, backend):
    running = await gateway(config(await backend(says()), limits={"tokens_per_minute": 50}))
    answer = await running.chat(KEY, messages=[{"role": "user", "content": "word " * 500}], max_tokens=5)
    assert (answer.status, answer.headers["x-ratelimit-remaining-tokens"]) == (200, "0")


@pytest.mark.parametrize("status", [400, 500])
async def test_a_failed_request_gives_everything_back(gateway, backend, store, status):
    fake = await backend(fails(status), COUNT)
    limits = {"tokens_per_minute": 100, "concurrent": 1}
    running = await gateway(config(fake, store, model={"attempts": 1}, limits=limits))
    for _ in range(2):
        assert (await running.chat(KEY, max_tokens=80)).status == status
    await until_tokens_left(running, 100)


async def test_a_client_that_follows_one_request_with_the_next_is_never_concurrent(gateway, backend, redis):
    settings = config(await backend(says()), redis, limits={"concurrent": 1})
    pair = [await gateway(settings), await gateway(settings)]
    for number in range(40):
        assert (await pair[number % 2].chat(KEY, stream=number % 4 > 1)).status == 200


async def test_an_abandoned_stream_is_charged_and_frees_its_slot(gateway, backend, store):
    async def endless(exchange):
        await exchange.start()
        for _ in range(5):
            await exchange.send(chunk(content="word"))
        await exchange.until_closed()

    limits = {"tokens_per_minute": 1000, "concurrent": 1}
    running = await gateway(config(await backend(endless, COUNT), store, limits=limits))
    create = running.openai(KEY).chat.completions.create
    async with await create(model="m", messages=HI, max_tokens=500, stream=True) as stream:
        for _ in range(5):
            await anext(stream)
        assert (await running.chat(KEY, max_tokens=1)).status == 429
    await until_tokens_left(running, *range(1000 - 9 - 10, 1000 - 9 - 4))


async def test_a_dearer_fallback_is_held_to_the_budget(gateway, backend, redis):
    cheap, dear = await backend(fails(503), COUNT), await backend(says(), COUNT)
    targets = [
        {"backend": "b", "price": {"input": 1, "output": 1}},
        {"backend": "dear", "priority": 1, **CENT_A_TOKEN},
    ]
    settings = config(cheap, redis, model={"targets": targets, "attempts": 2}, budget={"usd": 1})
    settings["backends"]["dear"] = {"type": "vllm", "url": dear.url}
    running = await gateway(settings)
    refused = await running.chat(KEY, max_tokens=500)
    assert (refused.status, refused.headers["x-gateway-attempts"]) == (503, "2")
    assert not [request for request in dear.requests if request.path != "/tokenize"]
    assert (await running.chat(KEY, max_tokens=50)).headers["x-gateway-backend"] == "dear"
    await eventually(lambda: not redis.holds_reservations())
    assert float(redis.client.get(redis.keys("*:spent:*")[0])) == pytest.approx(0.11)


async def test_a_top_up_that_must_wait_is_not_reported_as_an_overflow(gateway, backend, redis):
    small, large = await backend(fails(400, "The maximum context length is 9 tokens.")), await backend(says())
    targets = [
        (small, {"context_window": 100, "price": {"input": 1, "output": 1}}),
        (large, {"context_window": 1000, "priority": 1, **CENT_A_TOKEN}),
    ]
    keys = {"team": {"key": KEY, "budget": {"usd": 0.1}}}
    running = await gateway(several_backends(targets, keys=keys, store={"url": redis.url}))
    assert (await running.chat(KEY, max_tokens=20)).error["code"] == "budget_exceeded"


async def test_a_refused_fallback_does_not_refund_a_request_that_is_served(gateway, backend, redis):
    async def fails_every_other_time(exchange):
        await (fails(500) if len(free.requests) % 2 else says())(exchange)

    free, dear = await backend(fails_every_other_time), await backend(says())
    targets = [(free, {"price": {"input": 0, "output": 0}}), (dear, {"priority": 1, **CENT_A_TOKEN})]
    key = {"key": KEY, "limits": {"requests_per_minute": 2}, "budget": {"usd": 1, "per": "day"}}
    running = await gateway(several_backends(targets, keys={"team": key}, store={"url": redis.url}))
    assert [(await running.chat(KEY, max_tokens=1000)).status for _ in range(3)] == [200, 200, 429]


@pytest.mark.parametrize(
    ("prompt", "statuses"),
    [("Hi", [400, 400, 400]), (["Hi", "Ho"], [400, 400, 429]), ("Hi " * 50_000, [400, 400, 429])],
    ids=["small", "a batch", "large"],
)
async def test_a_refused_request_counts_if_it_was_costly(gateway, backend, store, prompt, statuses):
    limits = {"requests_per_minute": 2, "tokens_per_minute": 5}
    running = await gateway(config(await backend(says(), COUNT), store, limits=limits))
    answers = [await running.post("/v1/completions", {"prompt": prompt}, key=KEY) for _ in statuses]
    assert [answer.status for answer in answers] == statuses


async def test_an_answer_that_finds_no_room_is_charged(gateway, backend):
    fake = await backend(says("x" * 900_000, usage(10, 200_000)))
    settings = config(fake, limits={"tokens_per_minute": 100_000})
    running = await gateway(settings | {"server": {"max_body": 100_000, "max_buffered": 1_000_000}})
    assert [(await running.chat(KEY)).status for _ in range(2)] == [413, 429]


@pytest.mark.parametrize("extra", [{"file": None}, {"image_url": {"url": "a"}}])
async def test_text_in_a_part_that_looks_like_media_is_counted(gateway, backend, extra):
    running = await gateway(one_backend((await backend(says())).url, model={"tokenizer": SMOLLM2}))
    content = [{"type": "input_text", "text": "the " * 20_000, **extra}]
    answer = await running.chat(messages=[{"role": "user", "content": content}])
    assert int(answer.headers["x-gateway-prompt-tokens"]) > 20_000


async def test_an_estimated_prompt_is_charged_alike_to_every_key(gateway, backend):
    keys = {"team": {"key": KEY, "limits": {"tokens_per_minute": 10**5}}, "free": {"key": "f", "admin": True}}
    running = await gateway(one_backend((await backend(completion() | {"usage": None})).url, keys=keys))
    for secret in KEY, "f":
        await running.chat(secret, models=["m", "m"], max_tokens=5)
    team, free = [await running.metric("gateway_key_tokens_total", "f", key=name) for name in keys]
    assert team == free > 0


@pytest.mark.parametrize("field", ["models", "fallbacks", "lora_path"])
async def test_a_list_of_models_is_bounded(gateway, backend, field):
    running = await gateway(config(await backend(says()), models=["m"]))
    answer = await running.chat(KEY, **{field: [[]] * 2000})
    assert answer.error["message"] == f"{field} has more than 1024 values."


async def test_a_budget_alone_is_held_on_the_engines_count(gateway, backend, redis):
    all_decided, dense = asyncio.Event(), [{"role": "user", "content": "7" * 2970}]
    count = {"/tokenize": {"count": 3000, "tokens": [7] * 3000}}
    fake = await backend(waits_for(all_decided, usage(3000, 1)), count)
    model = {"tokenizer": None, "price": {"input": 10, "output": 10}}
    running = await gateway(config(fake, redis, model=model, budget={"usd": 0.1}))
    burst = [asyncio.create_task(running.chat(KEY, messages=dense, max_tokens=1)) for _ in range(20)]
    await eventually(lambda: sum(task.done() for task in burst) == 17)
    all_decided.set()
    assert Counter(answer.status for answer in await asyncio.gather(*burst)) == {200: 3, 429: 17}


@pytest.mark.parametrize(("on_failure", "status"), [("allow", 200), ("deny", 503)])
async def test_an_outage_follows_on_failure_and_ends_by_itself(
    gateway, backend, redis, caplog, on_failure, status
):
    settings = config(await backend(says()), redis, on_failure, limits={"requests_per_minute": 1})
    settings["keys"]["free"] = {"key": "free-secret"}
    running = await gateway(settings)
    assert (await running.chat(KEY)).status == 200
    redis.stop()
    for _ in range(3):
        answer = await running.chat(KEY)
        assert answer.status == status
        assert status == 200 or answer.error["code"] == "store_unavailable"
    assert (await running.chat("free-secret")).status == 200
    redis.start()

    async def limited_again():
        return (await running.chat(KEY)).status == 429

    await eventually(limited_again)
    assert caplog.text.count("is unavailable") == 1 and PASSWORD not in caplog.text


async def test_a_reload_changes_a_limit_and_keeps_its_usage(gateway_process, backend):
    fake = await backend(says(), COUNT)
    running = await gateway_process(config(fake, limits={"tokens_per_minute": 100}))
    assert (await running.chat(KEY, max_tokens=5)).status == 200
    write_config(running.config_path, config(fake, limits={"tokens_per_minute": 500}))
    running.process.send_signal(signal.SIGHUP)
    await until_tokens_left(running, 489)


async def test_a_fleet_shares_one_limit_and_its_budget_outlives_it(gateway_process, backend, redis):
    all_decided = asyncio.Event()
    fake = await backend(waits_for(all_decided, usage(9, 91)), COUNT)
    limits = {"tokens_per_minute": 5000}
    settings = config(fake, redis, "deny", CENT_A_TOKEN, limits=limits, budget={"usd": 50.5})
    fleet = await asyncio.gather(*(gateway_process(settings, "--workers", "2") for _ in range(2)))

    def chats():
        return [request for request in fake.requests if request.path != "/tokenize"]

    burst = [asyncio.create_task(running.chat(KEY, max_tokens=91)) for running in fleet * 100]
    await eventually(lambda: len(chats()) + sum(task.done() for task in burst) == 200)
    all_decided.set()
    answers = await asyncio.gather(*burst)
    assert Counter(answer.status for answer in answers) == {200: 50, 429: 150}
    assert sum(answer.json["usage"]["total_tokens"] for answer in answers if answer.status == 200) == 5000
    await eventually(lambda: not redis.holds_reservations(), 5)

    await asyncio.gather(*(running.close() for running in fleet))
    del settings["keys"]["team"]["limits"]
    restarted = await gateway_process(settings)
    refused = await restarted.chat(KEY, max_tokens=42)
    assert (refused.status, refused.error["code"]) == (429, "budget_exceeded")
    assert (await restarted.chat(KEY, max_tokens=41)).status == 200
