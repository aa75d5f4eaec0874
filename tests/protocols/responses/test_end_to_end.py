import json

import openai
import pytest

from gateway.core.events import Finish, ReasoningDelta, TextDelta, ToolCallDelta, ToolCallStart
from tests.support import openai_schema
from tests.support.engines import LLAMACPP_KEY
from tests.support.gateway import one_backend
from tests.support.openai_backend import chunk, fails
from tests.support.openai_translation import PNG_URL, START, chat_stream

TOOLS = [
    {"type": "custom", "name": "patch"},
    {"type": "namespace", "name": "ui", "description": "", "tools": [{"type": "function", "name": "shot"}]},
]
CALLING = [
    START,
    ReasoningDelta("Hm."),
    ToolCallStart(0, "a", "patch"),
    ToolCallStart(1, "b", "ui__shot"),
    ToolCallDelta(0, '{"input":"+ a"}'),
    Finish("tool_calls"),
]


async def final_response(client, **fields):
    async with client.responses.stream(model="m", **fields) as events:
        return await events.get_final_response()


async def test_a_tool_loop_as_codex_runs_it_on_a_chat_engine(backend, gateway):
    turns = iter([CALLING, [START, TextDelta("Done."), Finish("stop")]])
    engine = await backend(lambda exchange: exchange.stream([chat_stream(next(turns))]))
    client = (await gateway(one_backend(engine.url, "vllm"))).openai()
    settings = {"tools": TOOLS, "store": False, "include": ["reasoning.encrypted_content"]}
    history = [{"role": "developer", "content": "Be careful."}, {"role": "user", "content": "Fix it"}]

    first = await final_response(client, input=history, **settings)
    _, patch, shot = first.output
    assert (patch.input, shot.namespace, shot.name, shot.arguments) == ("+ a", "ui", "shot", "{}")
    image = {"type": "input_image", "image_url": PNG_URL}
    history += [
        *first.output,
        {"type": "custom_tool_call_output", "call_id": patch.call_id, "output": "Applied"},
        {"type": "function_call_output", "call_id": shot.call_id, "output": [image]},
    ]
    second = await final_response(client, input=history, **settings)
    assert (second.output_text, second.usage.total_tokens) == ("Done.", 623)

    before, after = (exchange.json for exchange in engine.requests)
    openai_schema.check_chat_request(after, ["reasoning", "reasoning_content"])
    assert (after["messages"][:2], after["tools"]) == (before["messages"], before["tools"])
    said, *_, shown = after["messages"][2:]
    assert said["reasoning_content"] == "Hm."
    assert [call["function"]["name"] for call in said["tool_calls"]] == ["patch", "ui__shot"]
    assert shown["content"][-1] == {"type": "image_url", "image_url": {"url": PNG_URL}}


async def test_a_stream_that_breaks_off_fails_in_the_sdk(backend, gateway):
    engine = await backend(lambda exchange: exchange.stream([chunk(content="A")]))
    client = (await gateway(one_backend(engine.url, "vllm"))).openai()
    with pytest.raises(openai.APIError) as caught:
        await final_response(client, input="Hi")
    assert caught.value.code == "bad_backend_response"


async def test_stored_state_is_refused_on_an_engine_and_relayed_to_openai(backend, gateway):
    fake = await backend(fails(404, "No such response"))
    body = {"model": "m", "input": "Hi", "previous_response_id": "resp_1"}
    refused = await (await gateway(one_backend(fake.url, "vllm"))).post("/v1/responses", body)
    assert (refused.status, refused.error["param"], fake.requests) == (400, "previous_response_id", [])
    relayed = await (await gateway(one_backend(fake.url, "openai"))).post("/v1/responses", body)
    assert (relayed.status, fake.requests[0].path, fake.requests[0].json) == (404, "/v1/responses", body)


async def test_real_llamacpp_answers_and_its_count_equals_its_usage(llamacpp, gateway):
    running = await gateway(one_backend(llamacpp, "llamacpp", {"api_key": LLAMACPP_KEY}))
    prompt = {"model": "m", "instructions": "Be brief.", "input": "Tell me about Oslo."}
    body = {**prompt, "temperature": 0, "max_output_tokens": 3}
    plain = openai_schema.response((await running.post("/v1/responses", body)).json)
    events = (await running.post("/v1/responses", {**body, "stream": True})).events
    streamed = [openai_schema.response_event(event) for event in events][-1].response
    count = await running.openai().responses.input_tokens.count(**prompt)
    assert plain.output_text == streamed.output_text != ""
    for response in plain, streamed:
        assert (response.status, response.usage.output_tokens) == ("incomplete", 3)
        assert response.usage.input_tokens == count.input_tokens


async def test_real_llamacpp_follows_a_schema(llamacpp, gateway):
    client = (await gateway(one_backend(llamacpp, "llamacpp", {"api_key": LLAMACPP_KEY}))).openai()
    format = {"type": "json_schema", "name": "city", "schema": {"enum": ["Oslo"]}}
    response = await client.responses.create(
        model="m", input="Hi", text={"format": format}, max_output_tokens=16
    )
    assert json.loads(response.output_text) == "Oslo"
