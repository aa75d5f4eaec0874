"""What a request reserves, and the one usage value that metrics, limits and cost all read."""

import base64

import pytest

from tests.support import anthropic_backend as claude
from tests.support.backend import sse
from tests.support.gateway import eventually, one_backend
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import HI, chunk, completion, says, usage

LIMIT = 100_000
WORDS = "word " * 20_000
PRICE = {"input": 1_000_000, "output": 1_000_000}
KEYS = {
    "limited": {"key": "limited", "limits": {"tokens_per_minute": LIMIT}},
    "free": {"key": "free", "admin": True},
}


def reserved(answer):
    assert answer.status == 200, answer.body
    return LIMIT - int(answer.headers["x-ratelimit-remaining-tokens"])


async def charged(running):
    """By the limit, the token metric and the cost, at a dollar a token."""
    answer = await running.post("/tokenize", {"prompt": "Hi"}, key="limited")
    tokens = [
        await running.metric("gateway_key_tokens_total", "free", key="limited", type=kind)
        for kind in ("input", "output")
    ]
    cost = await running.metric("gateway_cost_usd_total", "free", key="limited")
    return LIMIT - int(answer.headers["x-ratelimit-remaining-tokens"]), sum(tokens), cost


def parts(*content):
    return {"messages": [{"role": "user", "content": list(content)}]}


@pytest.mark.parametrize("model", [{}, {"tokenizer": "characters"}, {"tokenizer": SMOLLM2}], ids=str)
async def test_text_in_any_field_is_reserved_and_not_labelled_exact(backend, gateway, model):
    fake = await backend(says(used=usage(1, 1)), {"/tokenize": None})
    running = await gateway(one_backend(fake.url, model=model, keys=KEYS))
    for path, body in [
        ("/v1/chat/completions", {"messages": HI, "functions": [{"name": "f", "description": WORDS}]}),
        ("/v1/chat/completions", {"messages": HI, "input_ids": [1] * 20_000}),
        ("/v1/chat/completions", {"messages": HI, **{f"field{n}": "word " * 25 for n in range(800)}}),
        ("/v1/completions", {"prompt": "Hi", "suffix": WORDS}),
        ("/v1/completions", {"input_ids": [[1] * 20_000]}),
        ("/v1/embeddings", {"messages": [{"role": "user", "content": WORDS}]}),
        ("/v1/responses", {"input": "Hi", "prompt": {"id": "p", "variables": {"text": WORDS}}}),
    ]:
        answer = await running.post(path, body | {"max_tokens": 1}, key="limited")
        assert reserved(answer) >= 20_000, body.keys()
        assert answer.headers.get("x-gateway-token-source", "estimate") == "estimate"


@pytest.mark.parametrize("model", [{}, {"tokenizer": "characters"}], ids=str)
async def test_an_estimate_covers_every_field_of_a_message(backend, gateway, model):
    fake = await backend(says(used=usage(1, 1)), {"/tokenize": None})
    for body in [
        {"messages": [{"role": "assistant", "function_call": {"name": "f", "arguments": WORDS}}, *HI]},
        {"messages": HI, "response_format": {"type": "json_schema", "json_schema": {"description": WORDS}}},
        {"messages": HI, "chat_template_kwargs": {"notes": WORDS}},
        parts({"type": "thinking", "text": "", "thinking": WORDS}),
    ]:
        running = await gateway(one_backend(fake.url, model=model, keys=KEYS))
        assert reserved(await running.chat("limited", max_tokens=1, **body)) >= 20_000


async def test_an_image_is_not_estimated_by_its_size_and_a_text_document_is(backend, gateway):
    fake = await backend(claude.message(), {"/v1/messages/count_tokens": None, "/tokenize": None})
    running = await gateway(one_backend(fake.url, "anthropic", keys=KEYS))
    pixels = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(bytes(300_000)).decode()}
    text = {"type": "text", "media_type": "text/plain", "data": WORDS}

    async def reserves(part):
        return reserved(await running.post("/v1/messages", parts(part) | {"max_tokens": 1}, key="limited"))

    assert 1000 <= await reserves({"type": "image", "source": pixels}) < 2000
    assert await reserves({"type": "document", "source": text}) >= 20_000
    assert await reserves({"type": "tool_use", "input": {"type": "image", "data": WORDS}}) >= 20_000


async def test_small_unknown_settings_leave_a_count_exact(backend, gateway):
    running = await gateway(one_backend((await backend(says())).url, model={"tokenizer": SMOLLM2}))
    answer = await running.chat(repetition_penalty=1.1, ignore_eos=True, stop=[WORDS], functions=None)
    assert answer.headers["x-gateway-token-source"] == "local"


@pytest.mark.parametrize("prompt", [[1, WORDS], [WORDS, 1], [[1, WORDS]], {"prompt_string": WORDS}], ids=type)
async def test_a_prompt_of_an_unknown_shape_is_refused_to_a_limited_key_only(backend, gateway, prompt):
    fake = await backend(says())
    running = await gateway(one_backend(fake.url, "llamacpp", model={"tokenizer": SMOLLM2}, keys=KEYS))
    refused = await running.post("/v1/completions", {"prompt": prompt}, key="limited")
    assert (refused.status, refused.error["param"], fake.requests) == (400, "prompt", [])
    served = await running.post("/v1/completions", {"prompt": prompt}, key="free")
    assert (served.status, served.headers.get("x-gateway-token-source")) == (200, None)


@pytest.mark.parametrize("field", ["n", "best_of", "n_cmpl"])
async def test_every_way_to_ask_for_more_choices_is_reserved(backend, gateway, field):
    running = await gateway(one_backend((await backend(says())).url, keys=KEYS))
    assert reserved(await running.chat("limited", max_tokens=100, **{field: 8})) > 800


@pytest.mark.parametrize("maximum", [0, -1, 5])
async def test_output_that_was_sent_is_charged_whatever_the_maximum_said(backend, gateway, maximum):
    async def endless(exchange):
        await exchange.start()
        await exchange.send(chunk(content="word") * 1500 + chunk(content="last"))
        await exchange.until_closed()

    model = {"tokenizer": SMOLLM2, "price": PRICE}
    running = await gateway(one_backend((await backend(endless)).url, "sglang", model=model, keys=KEYS))
    stream = await running.openai("limited").chat.completions.create(
        model="m", messages=HI, max_completion_tokens=maximum, stream=True
    )
    async for each in stream:
        if each.choices[0].delta.content == "last":
            await stream.close()
            break
    await eventually(lambda: running.metric("gateway_cost_usd_total", "free"))
    assert await charged(running) == (31 + 1501,) * 3


async def test_a_stream_that_fails_before_any_output_costs_nothing_anywhere(backend, gateway):
    start = claude.events(claude.message(usage={"input_tokens": 5000, "output_tokens": 1}))[0]
    events = [start, sse(claude.error("overloaded_error", "Busy"), "error")]
    fake = await backend(lambda exchange: exchange.stream(events))
    model = {"attempts": 1, "price": PRICE, "tokenizer": "characters"}
    running = await gateway(one_backend(fake.url, "anthropic", model=model, keys=KEYS))
    body = {"messages": HI, "max_tokens": 5, "stream": True}
    assert (await running.post("/v1/messages", body, key="limited")).status == 529
    assert await charged(running) == (0, 0, 0)


@pytest.mark.parametrize("reported", [None, usage(0, 0)])
async def test_missing_usage_is_estimated_and_marked_alike_for_every_key(backend, gateway, reported):
    fake = await backend(completion("word" * 50) | {"usage": reported}, {"/tokenize": None})
    running = await gateway(one_backend(fake.url, model={"price": PRICE}, keys=KEYS))
    seen = []
    for key in KEYS:
        await running.chat(key)
        names = ("gateway_key_tokens_total", "gateway_key_estimated_tokens_total", "gateway_cost_usd_total")
        seen.append([await running.metric(name, "free", key=key) for name in names])
    assert seen[0] == seen[1] == [seen[0][0]] * 3
    assert 50 < seen[0][0] < 70


async def test_cached_token_answers_are_no_backend_attempts(backend, gateway):
    fake = await backend(None, {"/tokenize": {"count": 1, "tokens": [1], "max_model_len": 99}})
    running = await gateway(one_backend(fake.url, "vllm"))
    answers = [await running.post("/tokenize", {"prompt": "Hi"}) for _ in range(5)]
    assert [answer.headers["x-gateway-attempts"] for answer in answers] == ["1", "0", "0", "0", "0"]
    assert (await running.metric("gateway_attempts_total"), len(fake.requests)) == (1, 1)
