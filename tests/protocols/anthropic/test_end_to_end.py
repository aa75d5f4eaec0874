"""The official clients through a running gateway, with Anthropic at one end or both."""

import json

import anthropic
import openai
import pytest

from tests.support import openai_backend
from tests.support.anthropic_backend import (
    CALLS,
    FINAL_TEXT,
    PREAMBLE,
    PROMPT_TOKENS,
    THINKING,
    claude,
    error,
    events,
    message,
    prompt_tokens,
)
from tests.support.backend import sse
from tests.support.engines import LLAMACPP_KEY
from tests.support.gateway import one_backend
from tests.support.openai_backend import HI

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"name": "get_weather", "description": "Looks <outside> & in", "input_schema": SCHEMA}]
THINK = {"max_tokens": 4000, "thinking": {"type": "enabled", "budget_tokens": 2000}}

plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


async def ask(client, stream, model="m", **fields):
    if not stream:
        return await client.messages.create(model=model, **fields)
    async with client.messages.stream(model=model, **fields) as answer:
        return await answer.get_final_message()


def with_results(answer, content="Sunny"):
    calls = [block for block in answer.content if block.type == "tool_use"]
    results = [{"type": "tool_result", "tool_use_id": call.id, "content": content} for call in calls]
    return [*HI, {"role": "assistant", "content": answer.content}, {"role": "user", "content": results}]


async def reasoning_engine(exchange):
    """Thinks and calls a tool, under an id that Anthropic would refuse."""
    call = {
        "id": "functions.get_weather:0",
        "type": "function",
        "function": {"name": "get_weather", "arguments": "{}"},
    }
    said = {"role": "assistant", "reasoning_content": "Let me look."}
    if exchange.json.get("stream"):
        chunks = [
            openai_backend.chunk(**said),
            openai_backend.chunk("tool_calls", tool_calls=[call | {"index": 0}]),
        ]
        await exchange.stream([*chunks, openai_backend.DONE])
    else:
        choice = {"index": 0, "message": said | {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        await exchange.reply(openai_backend.completion() | {"choices": [choice]})


@plain_and_streamed
async def test_a_relayed_tool_loop(gateway, backend, stream):
    fake = await backend(claude())
    running = await gateway(one_backend(fake.url, "anthropic"))
    client = running.anthropic()
    first = await ask(client, stream, messages=HI, tools=TOOLS, **THINK)
    second = await ask(client, stream, messages=with_results(first), tools=TOOLS, **THINK)

    assert fake.requests[-1].json["messages"][1]["content"] == [
        THINKING,
        {"type": "text", "text": PREAMBLE},
        *CALLS,
    ]
    assert (second.content[0].text, prompt_tokens(second.usage)) == (FINAL_TEXT, PROMPT_TOKENS)
    assert await running.metric("gateway_key_tokens_total", type="input") == 2 * PROMPT_TOKENS
    assert await running.metric("gateway_key_tokens_total", type="output") == 2 * 30


@plain_and_streamed
async def test_an_openai_client_that_echoes_only_standard_fields_finishes_a_tool_loop(
    gateway, backend, stream
):
    client = (await gateway(one_backend((await backend(claude())).url, "anthropic"))).openai()
    tools = [{"type": "function", "function": {"name": "get_weather", "parameters": SCHEMA}}]

    async def chat(messages):
        fields = {"model": "m", "messages": messages, "tools": tools, "reasoning_effort": "low"}
        if not stream:
            return await client.chat.completions.create(**fields)
        async with client.chat.completions.stream(**fields, stream_options={"include_usage": True}) as answer:
            return await answer.get_final_completion()

    first = await chat(HI)
    calls = first.choices[0].message.tool_calls
    assert [json.loads(call.function.arguments) for call in calls] == [call["input"] for call in CALLS]
    assert (first.usage.prompt_tokens, first.usage.completion_tokens) == (PROMPT_TOKENS, 30)

    echoed = [
        call.model_dump(include={"id": True, "type": True, "function": {"name", "arguments"}})
        for call in calls
    ]
    results = [{"role": "tool", "tool_call_id": call.id, "content": "Sunny"} for call in calls]
    second = await chat([*HI, {"role": "assistant", "content": PREAMBLE, "tool_calls": echoed}, *results])
    assert second.choices[0].message.content == FINAL_TEXT


@plain_and_streamed
async def test_a_loop_begun_on_an_engine_goes_on_there_or_on_claude(gateway, backend, stream):
    engine, fake = await backend(reasoning_engine), await backend(claude())
    config = {
        "backends": {"e": {"type": "openai", "url": engine.url}, "c": {"type": "anthropic", "url": fake.url}},
        "models": {"m": {"targets": ["e"]}, "claude": {"targets": ["c"]}},
    }
    client = (await gateway(config)).anthropic()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
    history = with_results(await ask(client, stream, messages=HI, tools=TOOLS, **THINK), [image])

    await ask(client, stream, messages=history, tools=TOOLS, **THINK)
    _, assistant, result, shown = engine.requests[-1].json["messages"]
    assert assistant["reasoning_content"] == "Let me look."
    assert assistant["tool_calls"][0]["id"] == result["tool_call_id"] == "functions.get_weather:0"
    assert {"type": "image_url", "image_url": {"url": "data:image/png;base64,aGk="}} in shown["content"]

    answer = await ask(client, stream, "claude", messages=history, tools=TOOLS, **THINK)
    assert answer.content[0].text == FINAL_TEXT


async def test_a_mid_stream_error_reaches_each_client_as_its_own_kind(gateway, backend):
    broken = [*events(message())[:4], sse(error("overloaded_error", "Overloaded"), "error")]
    running = await gateway(one_backend((await backend(lambda x: x.stream(broken))).url, "anthropic"))
    with pytest.raises(anthropic.APIStatusError) as caught:
        await ask(running.anthropic(), True, messages=HI, max_tokens=5)
    assert caught.value.body == error("overloaded_error", "Overloaded")
    with pytest.raises(openai.APIError, match="Overloaded"):
        async for _ in await running.openai().chat.completions.create(model="m", messages=HI, stream=True):
            pass


async def test_both_count_routes_ask_the_provider(gateway, backend):
    running = await gateway(one_backend((await backend(claude())).url, "anthropic"))
    counted = await running.anthropic().beta.messages.count_tokens(model="m", messages=HI, tools=TOOLS)
    tokenized = await running.post("/tokenize", {"model": "m", "messages": HI})
    assert counted.input_tokens == tokenized.json["count"] == PROMPT_TOKENS
    assert tokenized.headers["x-gateway-token-source"] == "provider"


@pytest.fixture
async def on_llamacpp(gateway, llamacpp):
    config = one_backend(llamacpp, "llamacpp", {"api_key": LLAMACPP_KEY})
    return (await gateway(config)).anthropic()


async def test_the_count_equals_the_usage_of_a_stream_from_llamacpp(on_llamacpp):
    history = [
        *HI,
        {"role": "assistant", "content": [THINKING, CALLS[0]]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "toolu_01A", "content": "Sunny"}],
        },
    ]
    fields = {"system": "Be brief.", "messages": history, "tools": TOOLS}
    counted = await on_llamacpp.messages.count_tokens(model="m", **fields)
    cold, cached = [await ask(on_llamacpp, True, max_tokens=3, **fields) for _ in range(2)]
    assert prompt_tokens(cold.usage) == prompt_tokens(cached.usage) == counted.input_tokens
    assert cached.usage.cache_read_input_tokens > 0
    assert 0 < cold.usage.output_tokens <= 3


async def test_an_overflow_on_llamacpp_makes_the_client_compact(on_llamacpp):
    with pytest.raises(anthropic.BadRequestError) as caught:
        await ask(on_llamacpp, True, max_tokens=3, messages=[{"role": "user", "content": "word " * 3000}])
    assert caught.value.body["error"]["message"].startswith("prompt is too long")
