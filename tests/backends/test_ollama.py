import math

import anthropic
import openai
import pytest

from gateway.backends.registry import create_backend
from gateway.config.schema import PlainSettings
from gateway.wire.client import create_client
from tests.support.clients import CONVERSATIONS
from tests.support.openai_backend import HI
from tests.support.providers import serve

plain_and_streamed = pytest.mark.parametrize("stream", [False, True])

PNG = "iVBORw0KGgo="
OVERLONG = "a " * 3000
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": {"type": "object"}}}]


@pytest.fixture
async def real(gateway, ollama):
    # Several threads spin against each other on a busy machine.
    target = {
        "backend": "b",
        "model": "smollm2",
        "body": {"set": {"options": {"num_thread": 1, "temperature": 0}}},
    }
    return await gateway(
        {
            "backends": {"b": {"type": "ollama", "url": f"{ollama}/v1/"}},
            "models": {"m": {"targets": [target]}},
        }
    )


@pytest.fixture
async def adapter(cleanup):
    http = create_client()
    cleanup.push_async_callback(http.close)
    return lambda url: create_backend("b", PlainSettings(type="ollama", url=url), http)


async def test_every_client_gets_the_same_answer_from_real_ollama(real):
    turns = [
        await conversation(real, "What is the capital of France?", stream=stream, max_tokens=4).turn()
        for conversation in CONVERSATIONS.values()
        for stream in (False, True)
    ]
    assert "capital" in turns[0].text and turns[0].finish == "length"
    assert turns[0].usage["output"] == 4 and turns[0].usage["input"] > 10
    assert turns == [turns[0]] * 6


@plain_and_streamed
@pytest.mark.parametrize("client", CONVERSATIONS)
async def test_an_overlong_prompt_is_an_error_on_real_ollama(real, client, stream):
    with pytest.raises((openai.BadRequestError, anthropic.BadRequestError)) as failure:
        await CONVERSATIONS[client](real, OVERLONG, stream=stream, max_tokens=1).turn()
    if client == "messages":
        assert failure.value.body["error"]["message"].startswith("prompt is too long")
    else:
        assert failure.value.code == "context_length_exceeded"


async def test_a_real_model_that_cannot_think_answers_anyway(real):
    assert (await real.chat(reasoning_effort="high", max_tokens=1)).json["usage"]["completion_tokens"] == 1


BOOLEAN_SCHEMAS = {
    "properties": {"a": True, "b": False, "c": {"properties": {"d": {"anyOf": [True, False]}}}}
}
BOOLEAN_TOOLS = [{"type": "function", "function": {"name": "f", "parameters": BOOLEAN_SCHEMAS}}]


async def test_real_ollama_can_read_a_tool_with_boolean_schemas(real):
    plain, boolean = [await real.chat(tools=tools, max_tokens=1) for tools in (TOOLS, BOOLEAN_TOOLS)]
    # The small model may refuse tools as such, but only after the request has been read.
    assert (boolean.status, boolean.json.get("error")) == (plain.status, plain.json.get("error"))


async def test_boolean_schemas_become_objects(backend, gateway):
    fake, served = await serve(backend, gateway, "ollama")
    await served.chat(tools=BOOLEAN_TOOLS)
    sent = fake.requests[0].json["tools"][0]["function"]["parameters"]
    assert sent == {"properties": {"a": {}, "c": {"properties": {"d": {"anyOf": [{}]}}}}}


async def test_real_ollama_follows_a_schema(real):
    format = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"enum": ["zebra"]}}}
    answer = await real.chat(response_format=format, max_tokens=8)
    assert answer.json["choices"][0]["message"]["content"].strip() == '"zebra"'


@pytest.mark.filterwarnings("ignore::DeprecationWarning")  # The SDK frowns on completions.
async def test_real_completions_have_no_template(real):
    request = {"model": "m", "prompt": "Once", "max_tokens": 3}
    completions = real.openai().completions
    plain = await completions.create(**request)
    stream = await completions.create(**request, stream=True, stream_options={"include_usage": True})
    *chunks, last = [chunk async for chunk in stream]
    openai.types.Completion.model_validate(plain.to_dict())
    assert (plain.usage.prompt_tokens, plain.usage.completion_tokens) == (1, 3) and last.usage == plain.usage
    assert "".join(chunk.choices[0].text for chunk in chunks) == plain.choices[0].text != ""
    assert chunks[-1].choices[0].finish_reason == plain.choices[0].finish_reason == "length"
    overlong = await real.post("/v1/completions", request | {"prompt": OVERLONG})
    assert overlong.error["code"] == "context_length_exceeded"


async def test_real_embeddings(real):
    answer = await real.openai().embeddings.create(model="m", input=["Hello", "Hello world"], dimensions=8)
    assert [len(item.embedding) for item in answer.data] == [8, 8] and answer.usage.prompt_tokens == 3
    assert math.hypot(*answer.data[0].embedding) == pytest.approx(1, abs=1e-4)
    overlong = await real.post("/v1/embeddings", {"model": "m", "input": OVERLONG})
    assert overlong.error["code"] == "context_length_exceeded"


async def test_the_real_window_is_the_loaded_one_and_not_the_trained(real, ollama, adapter):
    await real.chat(max_tokens=1)
    assert [(model.id, model.context_window) for model in await adapter(ollama).models()] == [
        ("smollm2:latest", 2048)
    ]
    assert await adapter(ollama).context_window("smollm2") == 2048
    assert await adapter(ollama).model("smollm2:7b") is None


@pytest.mark.parametrize(
    ("parameters", "window"), [("stop x", None), ("stop x\nnum_ctx   512", 512), ("num_ctx 99999", 8192)]
)
async def test_the_window_of_a_model_that_is_not_loaded(backend, adapter, parameters, window):
    shown = {"parameters": parameters, "model_info": {"general.architecture": "a", "a.context_length": 8192}}
    routes = {"/api/tags": {"models": [{"name": "m:latest"}]}, "/api/ps": {"models": []}, "/api/show": shown}
    assert await adapter((await backend(routes=routes)).url).context_window("m") == window


async def test_settings_are_carried(backend, gateway):
    fake, served = await serve(backend, gateway, "ollama")
    options = {
        "temperature": 0,
        "top_p": 0.5,
        "top_k": 4,
        "seed": 1,
        "presence_penalty": 0.5,
        "stop": ["END"],
    }
    await served.chat(
        **options,
        max_completion_tokens=9,
        reasoning_effort="xhigh",
        tools=TOOLS,
        tool_choice="none",
        response_format={"type": "json_object"},
    )
    assert fake.requests[0].json == {
        "model": "qwen3",
        "messages": HI,
        "format": "json",
        "think": "high",
        "options": {"num_predict": 9, **options},
        "stream": False,
        "truncate": False,
        "shift": False,
    }


async def test_history_keeps_its_own_reasoning_and_the_images_of_results(backend, gateway):
    fake, served = await serve(backend, gateway, "ollama")
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    request = {"model": "m", "max_tokens": 9, "tools": [{"name": "f", "input_schema": {"type": "object"}}]}
    first = await served.anthropic().messages.create(messages=HI, **request)
    foreign, id = {"type": "thinking", "thinking": "Claude's", "signature": "sealed"}, first.content[2].id
    results = [
        {"type": "tool_result", "tool_use_id": id, "content": [image]},
        {"type": "text", "text": "Go on"},
    ]
    history = [
        *HI,
        {"role": "assistant", "content": [foreign, *first.content[:3]]},
        {"role": "user", "content": results},
    ]
    await served.anthropic().messages.create(messages=history, **request)
    _, assistant, tool, user = fake.requests[-1].json["messages"]
    assert assistant["thinking"] == first.content[0].thinking
    assert tool == {
        "role": "tool",
        "content": "",
        "images": [PNG],
        "tool_call_id": id,
        "tool_name": "get_weather",
    }
    assert user == {"role": "user", "content": "Go on"}


def with_part(part):
    return {"messages": [{"role": "user", "content": [part]}]}


@pytest.mark.parametrize(
    ("route", "fields", "param"),
    [
        ("chat/completions", {"messages": HI, "tools": TOOLS, "tool_choice": "required"}, "tool_choice"),
        (
            "chat/completions",
            with_part({"type": "image_url", "image_url": {"url": "http://127.0.0.1:9/a"}}),
            "messages",
        ),
        (
            "chat/completions",
            with_part({"type": "file", "file": {"file_data": "data:application/pdf;base64,AA=="}}),
            "messages",
        ),
        ("chat/completions", {"messages": HI, "max_tokens": 0}, "max_tokens"),
        ("completions", {"prompt": "a", "max_tokens": 0}, "max_tokens"),
        ("completions", {"prompt": [1, 2]}, "prompt"),
        ("completions", {"prompt": ["a", "b"]}, "prompt"),
        ("completions", {"prompt": "a", "n": 2}, "n"),
        ("completions", {"prompt": "a", "logprobs": 0}, "logprobs"),
        ("completions", {"prompt": "a", "echo": True}, "echo"),
    ],
)
async def test_what_cannot_be_carried_is_refused(backend, gateway, route, fields, param):
    fake, served = await serve(backend, gateway, "ollama")
    answer = await served.post(f"/v1/{route}", {"model": "m", **fields})
    assert (answer.status, answer.error["code"], answer.error["param"]) == (400, "unsupported", param)
    assert not fake.requests
