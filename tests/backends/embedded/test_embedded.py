"""The real model, through the gateway and the official clients."""

import asyncio
import threading

import aiohttp
import pytest

from gateway.backends.embedded import Embedded, engine, model
from gateway.config.loading import ConfigError, build_config
from gateway.config.schema import EmbeddedSettings
from gateway.core.errors import GatewayError, SetupError
from gateway.protocols.request import CHAT_APIS, Api, Request
from gateway.wire.json_object import JsonObject
from tests.support import engines
from tests.support.gateway import eventually
from tests.support.needs import missing

CONFIG = {"backends": {"b": {"type": "embedded"}}, "models": {"m": {"targets": ["b"]}}}
# Without "Be brief", ending the answer is a near tie, which each CPU's int8 kernels decide differently.
CAPITAL = [{"role": "user", "content": "What is the capital of France? Be brief."}]
PARIS = "The capital of France is Paris."
GREEDY = {"model": "m", "temperature": 0}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


@pytest.fixture(scope="module", autouse=True)
def converted():
    try:
        model.prepare()
    except SetupError as error:
        missing(str(error))


@pytest.fixture
async def served(gateway):
    return await gateway(CONFIG)


async def test_a_chat_plain_and_streamed(served):
    chats = served.openai().chat.completions
    answer = await chats.create(messages=CAPITAL, **GREEDY)
    assert (answer.model, answer.choices[0].message.content) == ("smollm2", PARIS)
    assert (answer.choices[0].finish_reason, answer.usage.completion_tokens) == ("stop", 8)
    counted = await served.post("/tokenize", {"messages": CAPITAL})
    assert (counted.json["count"], counted.json["max_model_len"]) == (answer.usage.prompt_tokens, 8192)

    stream = await chats.create(
        messages=CAPITAL, stream=True, stream_options={"include_usage": True}, **GREEDY
    )
    *chunks, last = [chunk async for chunk in stream]
    assert len(chunks) > 2
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == PARIS
    assert (chunks[0].choices[0].delta.role, chunks[-1].choices[0].finish_reason) == ("assistant", "stop")
    assert last.usage == answer.usage


@pytest.mark.parametrize("api", [api for api in Api if api not in (*CHAT_APIS, Api.COMPLETIONS)])
def test_it_serves_only_text_generation(api):
    backend = Embedded("b", EmbeddedSettings(type="embedded"), None)
    body = JsonObject({"prompt": "A cat", "input": "A cat", "documents": ["A cat"]})
    with pytest.raises(GatewayError, match="does not serve"):
        backend.encode(Request(api, body), "m")


async def test_greedy_text_and_usage_equal_those_of_llamacpp(served, llamacpp):
    body = {**GREEDY, "messages": [{"role": "user", "content": "Explain gravity briefly."}], "max_tokens": 8}
    ours = (await served.post("/v1/chat/completions", body)).json
    headers = {"authorization": f"Bearer {engines.LLAMACPP_KEY}"}
    async with aiohttp.request(
        "POST", f"{llamacpp}/v1/chat/completions", json=body, headers=headers
    ) as response:
        theirs = await response.json()
    assert ours["choices"][0]["message"]["content"] == theirs["choices"][0]["message"]["content"]
    assert ours["choices"][0]["finish_reason"] == "length"
    assert ours["usage"].items() <= theirs["usage"].items()


async def test_a_stop_string_that_spans_tokens_ends_the_generation(served):
    answer = await served.openai().chat.completions.create(messages=CAPITAL, stop="of Fra", **GREEDY)
    assert (answer.choices[0].message.content, answer.choices[0].finish_reason) == ("The capital ", "stop")
    assert answer.usage.completion_tokens == 4


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_completions_take_text_or_ids(served):
    completions, prompt = served.openai().completions, "The capital of France is"
    ids = (await served.post("/tokenize", {"prompt": prompt})).json["tokens"]
    plain = await completions.create(prompt=prompt, max_tokens=2, **GREEDY)
    stream = await completions.create(prompt=ids, max_tokens=2, stream=True, **GREEDY)
    assert "".join([chunk.choices[0].text async for chunk in stream]) == plain.choices[0].text == " Paris."
    one = await completions.create(prompt=ids[:1], max_tokens=2, **GREEDY)
    assert (one.usage.prompt_tokens, one.usage.completion_tokens) == (1, 2)


async def test_messages_with_a_prefill_and_responses(served):
    messages = [*CAPITAL, {"role": "assistant", "content": "The capital of France"}]
    answer = await served.post("/v1/messages", {**GREEDY, "messages": messages, "max_tokens": 9})
    assert (answer.json["content"][0]["text"], answer.json["stop_reason"]) == (" is Paris.", "end_turn")
    assert (await served.openai().responses.create(input=CAPITAL, **GREEDY)).output_text == PARIS


async def test_a_seed_repeats_a_sample(served):
    async def sample(**options):
        body = {"prompt": "Once", "max_tokens": 6, "temperature": 2, "top_p": 0.99, **options}
        return (await served.post("/v1/completions", body)).json["choices"][0]["text"]

    assert await sample(seed=1) == await sample(seed=1) != await sample(seed=2**64 - 2)
    assert await sample() != await sample()


async def test_refusals_name_the_field(served):
    for code, param, fields in [
        ("unsupported", "tools", {"tools": [{"type": "function", "function": {"name": "f"}}]}),
        ("unsupported", "messages[0].content", {"messages": [{"role": "user", "content": [IMAGE]}]}),
        ("unsupported", "n", {"n": 2}),
        ("unsupported", "logprobs", {"logprobs": True}),
        ("unsupported", "response_format", {"response_format": {"type": "json_object"}}),
        ("invalid_request", "temperature", {"temperature": "hot"}),
        ("invalid_request", "stop", {"stop": [1]}),
        ("context_length_exceeded", None, {"messages": [{"role": "user", "content": "a " * 9000}]}),
    ]:
        answer = await served.chat(**fields)
        assert (answer.status, answer.error["code"]) == (400, code)
        assert param in (None, answer.error["param"])
    for prompt in ("", [49152], [-1], ["a", "b"], None):
        answer = await served.post("/v1/completions", {"prompt": prompt})
        assert (answer.status, answer.error["param"]) == (400, "prompt")
    assert (
        await served.chat(max_tokens=1, tools=[], n=1, logprobs=False, presence_penalty=0.0)
    ).status == 200


async def test_text_waits_for_a_paused_client_and_none_is_lost():
    backend = Embedded("b", EmbeddedSettings(type="embedded"), http=None)
    await backend.start()
    request = Request(Api.CHAT, JsonObject({**GREEDY, "messages": CAPITAL, "stream": True}), stream=True)
    response = await backend.generate(backend.encode(request, "m"), {})
    received, ended = [], asyncio.get_running_loop().create_future()
    response.pipe(received.append, ended.set_result)
    response.pause()
    assert await ended is None
    assert PARIS.encode() in received[0]


async def test_a_full_queue_refuses_until_its_clients_leave(gateway):
    served = await gateway({**CONFIG, "models": {"m": {"targets": ["b"], "attempts": 1}}})
    endless = {**GREEDY, "prompt": "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11,", "max_tokens": 8000}
    room = engine.SLOTS + engine.MAX_WAITING
    requests = [asyncio.create_task(served.post("/v1/completions", endless)) for _ in range(room + 1)]
    refused = await next(asyncio.as_completed(requests))
    assert (refused.status, refused.headers["retry-after"]) == (429, "2")
    for request in requests:
        request.cancel()

    async def is_served():
        return (await served.chat(max_tokens=1)).status == 200

    await eventually(is_served)


async def test_a_prompt_of_one_token_is_continued_sensibly(served):
    answer = await served.post("/v1/completions", {**GREEDY, "prompt": "Thank", "max_tokens": 2})
    assert (answer.json["choices"][0]["text"], answer.json["usage"]["prompt_tokens"]) == (" you for", 1)


async def test_a_request_that_waits_for_its_turn_holds_no_thread_and_can_leave():
    shared, seen, release = await engine.shared_engine(), [], threading.Event()

    def submit(seed, on_token):
        return shared.submit([1, 2], engine.Sampling(1, 1.0, 1.0, 0, 1.0, seed), on_token)

    try:
        first, leaving, staying = submit(1, lambda _: release.wait()), submit(2, seen.append), submit(3, bool)
        await asyncio.wait_for(asyncio.wrap_future(submit(None, bool)), 30)
        assert leaving.cancel()
    finally:
        release.set()
    await asyncio.gather(*map(asyncio.wrap_future, (first, staying)))
    assert seen == []


@pytest.mark.parametrize("on_target", [False, True])
def test_a_chat_template_is_refused(tmp_path, on_target):
    (tmp_path / "own.jinja").touch()
    own = {"tokenizer": model.HUB_ID, "chat_template": str(tmp_path / "own.jinja")}
    settings = {"targets": [{"backend": "b", **own}]} if on_target else {"targets": ["b"], **own}
    with pytest.raises(ConfigError, match=r"chat_template.*embedded"):
        build_config({**CONFIG, "models": {"m": settings}})
