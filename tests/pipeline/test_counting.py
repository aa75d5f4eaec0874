"""The count before a generation: its header, its check against usage, and the routing that it steers."""

import pytest

from gateway.pipeline import prompt_count
from tests.support.engines import LLAMACPP_KEY
from tests.support.gateway import one_backend, several_backends
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import HI, fails, says, usage

HI_TOKENS = 31
COUNTED = {"tokenizer": SMOLLM2}
LONG = [{"role": "user", "content": "word " * 300}]
OVERFLOW = (
    "This model's maximum context length is 100 tokens. Your prompt contains at least 101 input tokens."
)
CHECKS = "gateway_token_count_checks_total"


def engine(backend, window, handler=None, tokens=None):
    """A fake vLLM. With `tokens`, its /tokenize finds so many in anything."""
    routes = {"/v1/models": {"data": [{"id": "m", "max_model_len": window}]}}
    if tokens is not None:
        routes["/tokenize"] = {"count": tokens, "tokens": [1] * tokens, "max_model_len": window}
    return backend(handler or says(used=usage(HI_TOKENS)), routes)


def paths(fake):
    return [seen.path for seen in fake.requests]


async def test_counts_that_keep_disagreeing_become_estimates_until_they_agree(backend, gateway, caplog):
    fake = await backend(says(used=usage(HI_TOKENS + 4)))
    running = await gateway(one_backend(fake.url, model=COUNTED))

    async def sources(times):
        answers = [await running.chat(stream=bool(each % 2)) for each in range(times)]
        assert {answer.headers["x-gateway-prompt-tokens"] for answer in answers} == {str(HI_TOKENS)}
        return [answer.headers["x-gateway-token-source"] for answer in answers]

    assert await sources(8) == ["local"] * 3 + ["estimate"] * 5
    assert (await running.post("/tokenize", {"messages": HI})).headers["x-gateway-token-source"] == "estimate"
    (warning,) = [message for message in caplog.messages if "disagreeing" in message]
    assert "counted 31" in warning and "reported 35" in warning
    fake.handler = says(used=usage(HI_TOKENS))
    assert await sources(4) == ["estimate"] * 3 + ["local"]
    assert [await running.metric(CHECKS, result=result) for result in ("mismatch", "match")] == [8, 4]


async def test_a_request_goes_where_it_fits_and_best_where_max_tokens_fits_too(backend, gateway):
    small, large = await engine(backend, 100), await engine(backend, 1000)
    targets = [(small, COUNTED), (large, {**COUNTED, "priority": 1})]
    running = await gateway(several_backends(targets, "vllm"))
    requests = [{"max_tokens": 69}, {"max_tokens": 70}, {"max_tokens": 5000}, {"messages": LONG}]
    answers = [await running.chat(**request) for request in requests]
    assert [answer.headers["x-gateway-backend"] for answer in answers] == ["a", "b", "a", "b"]
    assert {answer.headers["x-gateway-attempts"] for answer in answers} == {"1"}
    assert (await running.get("/v1/models/m")).json["max_model_len"] == 1000


async def test_where_max_tokens_fits_nowhere_the_larger_window_of_a_priority_serves(backend, gateway):
    targets = [(await engine(backend, window), {}) for window in (40, 1000, 100)]
    running = await gateway(several_backends(targets, "vllm", model={**COUNTED, "clamp_max_tokens": True}))
    clamped = {(await running.chat(max_tokens=5000)).headers["x-gateway-max-tokens"] for _ in range(12)}
    assert clamped == {str(1000 - HI_TOKENS)}


@pytest.mark.parametrize("window", [None, 400])
async def test_a_fallback_is_not_preferred_for_a_maximum_that_it_is_not_known_to_fit(
    backend, gateway, window
):
    fallback = (await backend(says()), {"priority": 1, "context_window": window})
    running = await gateway(several_backends([(await engine(backend, 100), COUNTED), fallback], "vllm"))
    assert (await running.chat(max_tokens=500)).headers["x-gateway-backend"] == "a"


async def test_a_prompt_of_one_token_a_byte_is_counted_and_clamped(backend, gateway):
    fake = await engine(backend, 2048, tokens=1530)
    running = await gateway(one_backend(fake.url, "vllm", model={"clamp_max_tokens": True}))
    answer = await running.chat(messages=[{"role": "user", "content": "7" * 1500}], max_tokens=600)
    assert answer.headers["x-gateway-max-tokens"] == "518"


async def test_a_prompt_that_fits_nowhere_is_refused_with_both_numbers(backend, gateway):
    fake = await backend(says())
    targets = [(fake, {"context_window": window}) for window in (100, 200, 150)]
    running = await gateway(several_backends(targets, model=COUNTED))
    count = (await running.post("/tokenize", {"messages": LONG})).json["count"]
    answer = await running.chat(messages=LONG)
    assert (answer.status, answer.error["code"]) == (400, "context_length_exceeded")
    assert f"{count} tokens" in answer.error["message"] and "200" in answer.error["message"]
    claude = await running.post("/v1/messages", {"messages": LONG, "max_tokens": 1})
    assert claude.error["message"].startswith(f"prompt is too long: {count} tokens > 200")
    assert fake.requests == []


@pytest.mark.parametrize("field", ["max_tokens", "max_completion_tokens"])
async def test_clamping_lowers_the_maximum_and_says_so(backend, gateway, field):
    fake = await engine(backend, 100)
    running = await gateway(one_backend(fake.url, "vllm", model={**COUNTED, "clamp_max_tokens": True}))
    assert (await running.chat(**{field: 500})).headers["x-gateway-max-tokens"] == "69"
    assert "x-gateway-max-tokens" not in (await running.chat(**{field: 69})).headers
    assert [seen.json[field] for seen in fake.requests] == [69, 69]


@pytest.mark.parametrize(
    ("tokens", "status", "called"),
    [(99, 200, ["/tokenize", "/v1/chat/completions"]), (100, 400, ["/tokenize"])],
)
async def test_a_doubtful_estimate_asks_the_engine(backend, gateway, tokens, status, called):
    fake = await engine(backend, 100, tokens=tokens)
    running = await gateway(one_backend(fake.url, "vllm"))
    assert (await running.chat(messages=LONG)).status == status
    assert paths(fake) == called
    await running.chat()
    assert paths(fake)[len(called) :] == ["/v1/chat/completions"]


@pytest.mark.parametrize("kind", ["vllm", "openai"])
async def test_a_token_limit_is_held_on_the_engines_count(backend, gateway, kind):
    fake, keys = (
        await engine(backend, 9000, tokens=301),
        {"k": {"key": "k", "limits": {"tokens_per_minute": 350}}},
    )
    running = await gateway(one_backend(fake.url, kind, keys=keys))
    assert (await running.chat("k", messages=LONG, max_tokens=50)).error["code"] == "exceeds_token_limit"
    assert (await running.chat("k", messages=LONG, max_tokens=49)).status == 200


@pytest.mark.parametrize(
    ("path", "body", "code"),
    [
        ("/v1/completions", {"prompt": "Hi", "max_tokens": 200, "n": 8}, "exceeds_token_limit"),
        ("/v1/responses", {"input": "Hi", "background": True}, "unsupported"),
    ],
)
async def test_what_a_guess_cannot_excuse_is_refused_to_a_limited_key(backend, gateway, path, body, code):
    keys = {"k": {"key": "k", "limits": {"tokens_per_minute": 1000}}}
    running = await gateway(one_backend((await backend()).url, keys=keys))
    assert (await running.post(path, body, key="k")).error["code"] == code


async def test_a_prompt_too_long_to_render_anywhere_is_an_overflow(backend, gateway):
    targets = [(await engine(backend, window, tokens=50), {}) for window in (5, 10)]
    running = await gateway(several_backends(targets, "vllm", model={"attempts": 1}))
    assert (await running.post("/v1/completions/render", {"prompt": "x"})).error[
        "code"
    ] == "context_length_exceeded"


@pytest.mark.parametrize("model", [{}, {"tokenizer": "characters"}])
async def test_an_estimate_alone_never_refuses(backend, gateway, model):
    fake = await backend(says(), {"/tokenize": fails(503)})
    running = await gateway(one_backend(fake.url, "vllm", model={"context_window": 10, **model}))
    assert (await running.chat(messages=LONG)).status == 200


async def test_a_hung_tokenizer_does_not_hang_the_generation(backend, gateway, monkeypatch):
    monkeypatch.setattr(prompt_count, "REMOTE_COUNT_TIMEOUT", 0.1)
    fake = await backend(says(), {"/tokenize": lambda exchange: exchange.until_closed()})
    running = await gateway(one_backend(fake.url, "vllm", model={"context_window": 10}))
    assert (await running.chat(messages=LONG)).status == 200
    assert paths(fake) == ["/tokenize", "/v1/chat/completions"]


async def test_a_request_that_the_template_refuses_is_left_to_the_backend(backend, gateway):
    running = await gateway(one_backend((await backend(says())).url, model=COUNTED))
    answer = await running.chat(messages=[{"role": "user", "content": 5}])
    assert (answer.status, answer.headers.get("x-gateway-prompt-tokens")) == (200, None)


async def test_a_backends_overflow_moves_the_request_only_to_a_larger_window(backend, gateway):
    fakes = [await engine(backend, window, fails(400, OVERFLOW)) for window in (5000, 5000, 9000)]
    running = await gateway(
        several_backends([(fake, {"priority": n}) for n, fake in enumerate(fakes)], "vllm")
    )
    assert (await running.chat()).error["code"] == "context_length_exceeded"
    fakes[2].handler = says()
    assert (await running.chat()).headers["x-gateway-backend"] == "c"
    assert [len(fake.requests) for fake in fakes] == [2, 0, 2]


async def test_with_no_window_known_an_overflow_moves_only_to_another_model(backend, gateway):
    small, large = await backend(fails(400, OVERFLOW)), await backend(says())
    targets = [(small, {}), (small, {"priority": 1}), (large, {"priority": 2, "model": "large"})]
    answer = await (await gateway(several_backends(targets))).chat()
    assert (answer.status, answer.headers["x-gateway-attempts"]) == (200, "2")


async def test_when_the_larger_window_is_cooling_down_the_client_is_told_to_wait(backend, gateway):
    small = await engine(backend, 5000, fails(400, OVERFLOW))
    large = await engine(backend, 9000, fails(429, headers={"retry-after": 60}))
    running = await gateway(several_backends([(small, {}), (large, {"priority": 1})], "vllm"))
    assert [(await running.chat()).status for _ in range(2)] == [429, 429]


async def test_when_the_only_target_that_fits_is_down_that_is_the_error(backend, gateway):
    targets = [(await engine(backend, 100), {}), (await engine(backend, 1000, fails(503)), {})]
    running = await gateway(several_backends(targets, "vllm", model=COUNTED))
    assert (await running.chat(messages=LONG)).status == 503


async def test_each_prompt_of_a_batch_must_fit_on_its_own(backend, gateway):
    running = await gateway(one_backend((await engine(backend, 5)).url, "vllm", model=COUNTED))
    fits = await running.post("/v1/completions", {"prompt": ["Hello world"] * 4})
    assert (fits.status, fits.headers["x-gateway-prompt-tokens"]) == (200, "8")
    assert (await running.post("/v1/completions", {"prompt": [[1], [1] * 5]})).status == 400


async def test_with_real_llamacpp_counts_usage_and_metrics_all_agree(llamacpp, gateway):
    running = await gateway(one_backend(llamacpp, "llamacpp", {"api_key": LLAMACPP_KEY}, COUNTED))
    client, short = running.openai(), {"model": "m", "max_tokens": 3, "temperature": 0}
    streamed = {"stream": True, "stream_options": {"include_usage": True}}
    messages = [{"role": "system", "content": "Größe 🙂"}, *HI]

    async def last_usage(stream):
        return [each.usage async for each in await stream][-1]

    chat = await client.chat.completions.create(messages=messages, **short)
    text = await client.completions.create(prompt="Paris is", **short)
    usages = {
        "chat": [
            chat.usage,
            await last_usage(client.chat.completions.create(messages=messages, **short, **streamed)),
        ],
        "text_completion": [
            text.usage,
            await last_usage(client.completions.create(prompt="Paris is", **short, **streamed)),
        ],
    }
    assert chat.choices[0].message.content and text.choices[0].text
    assert (await running.post("/tokenize", {"messages": messages})).json["count"] == chat.usage.prompt_tokens
    assert [await running.metric(CHECKS, result=result) for result in ("match", "mismatch")] == [4, 0]
    for operation, used in usages.items():
        for kind, field in (("input", "prompt_tokens"), ("output", "completion_tokens")):
            labels = {"gen_ai_operation_name": operation, "gen_ai_token_type": kind}
            total = sum(getattr(each, field) for each in used)
            assert await running.metric("gen_ai_client_token_usage_sum", **labels) == total


async def test_prompts_chats_and_tools_each_have_their_own_verdict(backend, gateway):
    fake = await backend()
    running = await gateway(one_backend(fake.url, model=COUNTED))
    tools = [{"type": "function", "function": {"name": "f"}}]
    bodies = [{"prompt": "Hello world"}, {"messages": HI}, {"messages": HI, "tools": tools}]

    async def sources_after(*reported):
        for _ in range(3):
            for body, count in zip(bodies, reported, strict=True):
                fake.handler = says(used=usage(count))
                await running.post("/v1/completions" if "prompt" in body else "/v1/chat/completions", body)
            fake.handler = says(used=usage(1))
            await running.post("/v1/completions", {"prompt": [7]})
        return [(await running.post("/tokenize", body)).headers["x-gateway-token-source"] for body in bodies]

    assert await sources_after(2, HI_TOKENS, 99) == ["local", "local", "estimate"]
    assert await sources_after(99, HI_TOKENS, HI_TOKENS) == ["estimate", "local", "local"]
    assert await sources_after(2, 99, HI_TOKENS) == ["local", "estimate", "estimate"]
    (target,) = (await running.get("/ui/status")).json["models"][0]["targets"]
    assert target["tokens"]["distrusted"] == ["chats", "chats with images", "chats with tools"]


async def test_completions_do_not_vouch_for_a_wrong_template_on_real_llamacpp(llamacpp, gateway, tmp_path):
    (tmp_path / "wrong.jinja").write_text("{{ messages[0].content }}")
    model = {**COUNTED, "chat_template": "wrong.jinja"}
    running = await gateway(one_backend(llamacpp, "llamacpp", {"api_key": LLAMACPP_KEY}, model))
    for _ in range(3):
        await running.chat(max_tokens=1)
        await running.post("/v1/completions", {"prompt": "Hello", "max_tokens": 1})
    answer = await running.post("/tokenize", {"messages": HI})
    assert (answer.json["count"], answer.headers["x-gateway-token-source"]) == (HI_TOKENS, "engine")


async def test_a_count_that_is_wrong_now_and_then_is_distrusted_by_its_rate(backend, gateway):
    fake = await backend()
    running = await gateway(one_backend(fake.url, model=COUNTED))

    async def sources(*errors):
        found = []
        for error in errors:
            fake.handler = says(used=usage(HI_TOKENS + error))
            found.append((await running.chat()).headers["x-gateway-token-source"])
        return found

    assert await sources(*[0, 0, 5] * 8) == ["local"] * 9 + ["estimate"] * 15
    assert await sources(*[0] * 10) == ["estimate"] * 9 + ["local"]
