"""What holds on every provider: refused hints, a limit of one call, and errors in the client's terms."""

import json
import re

import pytest

from tests.support import anthropic_backend as claude
from tests.support.openai_backend import HI, fails
from tests.support.providers import FAMILIES, openai_server, serve

CHAT, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/messages", "/v1/responses"
ASK = {"model": "m", "max_tokens": 4000, "messages": HI}
THINKS = {"thinking": {"type": "enabled", "budget_tokens": 2000}}
OFF = {"thinking": {"type": "disabled"}}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"name": "get_weather", "input_schema": SCHEMA}


def refusing(name, word, message):
    def handler(exchange):
        if word.encode() in exchange.body:
            return exchange.reply({"error": {"message": message}}, 400)
        return FAMILIES[name].handler(exchange)

    return handler


REFUSALS = [
    ("gemini", OFF, "thinkingConfig", "Budget 0 is invalid. This model only works in thinking mode."),
    ("vertex", OFF, "thinkingConfig", "The model does not support setting thinking_budget to 0."),
    ("vertex", THINKS, "thinkingConfig", "Unable to submit because thinking is not supported by this model."),
    ("ollama", THINKS, "think", '"qwen3" does not support thinking'),
    ("openai", THINKS, "reasoning_effort", "Unrecognized request argument supplied: reasoning_effort"),
    ("azure", {"temperature": 0}, "temperature", "Unsupported value: 'temperature' does not support 0."),
    ("bedrock", {"temperature": 0}, "temperature", "`temperature` is deprecated for this model."),
]


@pytest.mark.parametrize(("name", "fields", "word", "message"), REFUSALS)
async def test_a_refused_hint_costs_one_more_call_once(backend, gateway, name, fields, word, message):
    fake, served = await serve(backend, gateway, name, refusing(name, word, message))
    assert [(await served.post(MESSAGES, ASK | fields)).status for _ in range(2)] == [200, 200]
    assert [word.encode() in request.body for request in fake.requests] == [True, False, False]


@pytest.mark.parametrize(("name", "message"), [(name, message) for name, _, _, message in REFUSALS])
async def test_a_request_without_the_hint_is_not_sent_again(backend, gateway, name, message):
    fake, served = await serve(backend, gateway, name, refusing(name, "Hi", message))
    answer = await served.post(MESSAGES, ASK)
    assert (answer.status, answer.error["message"], len(fake.requests)) == (400, message, 1)


def refusing_if(is_refused, message):
    return lambda exchange: (fails(400, message) if is_refused(exchange.json) else openai_server)(exchange)


NOT_WITH_TOOLS = "Function tools with reasoning_effort are not supported for gpt-5.6 in /v1/chat/completions."
NO_TEMPERATURE = "Unsupported value: 'temperature' does not support 0 with this model."
EFFORT = {"output_config": {"effort": "low"}}


@pytest.mark.parametrize(("fields", "effort"), [(EFFORT, "low"), ({}, None)])
async def test_reasoning_is_switched_off_only_beside_tools(backend, gateway, fields, effort):
    handler = refusing_if(
        lambda body: "tools" in body and body.get("reasoning_effort") != "none", NOT_WITH_TOOLS
    )
    fake, served = await serve(backend, gateway, "azure", handler, apis=["chat"])
    for tools in ([TOOL], [TOOL], []):
        assert (await served.post(MESSAGES, ASK | fields | {"tools": tools})).status == 200
    assert [sent.json.get("reasoning_effort") for sent in fake.requests] == [effort, "none", "none", effort]


async def test_a_model_that_cannot_stop_reasoning_is_asked_twice_and_no_more(backend, gateway):
    fake, served = await serve(backend, gateway, "azure", fails(400, NOT_WITH_TOOLS), apis=["chat"])
    answer = await served.post(MESSAGES, ASK | {"tools": [TOOL]})
    assert (answer.status, answer.error["message"], len(fake.requests)) == (400, NOT_WITH_TOOLS, 2)


@pytest.mark.parametrize(
    ("refused_together", "temperatures"),
    [
        ({"temperature", "reasoning_effort"}, [0, None, None, 0, 0]),
        ({"temperature"}, [0, None, None, 0, None, None]),
    ],
)
async def test_a_temperature_refused_beside_an_effort_is_still_sent_without_one(
    backend, gateway, refused_together, temperatures
):
    handler = refusing_if(lambda body: refused_together <= body.keys(), NO_TEMPERATURE)
    fake, served = await serve(backend, gateway, "azure", handler)
    for fields in (EFFORT, EFFORT, {}, {}):
        assert (await served.post(MESSAGES, ASK | fields | {"temperature": 0})).status == 200
    assert [sent.json.get("temperature") for sent in fake.requests] == temperatures


async def test_reasoning_that_another_account_sealed_is_left_out_of_that_request_alone(backend, gateway):
    def history(seal):
        return [
            {"type": "item_reference", "id": "msg_0"},
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": seal},
            {"type": "message", "id": "msg_1", "role": "assistant", "content": "Looking."},
            {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "a", "output": "Sunny"},
        ]

    handler = refusing("azure", "theirs", "The encrypted content for item rs_1 could not be verified.")
    fake, served = await serve(backend, gateway, "azure", handler)
    for seal in ("theirs", "ours"):
        assert (await served.post(RESPONSES, {"model": "m", "input": history(seal)})).status == 200
    refused, resent, later = (sent.json["input"] for sent in fake.requests)
    reference, _, *rest = history("theirs")
    assert resent == [reference, *({name: item[name] for name in item if name != "id"} for item in rest)]
    assert (refused, later) == (history("theirs"), history("ours"))

    compacted = [{"type": "compaction", "encrypted_content": "theirs"}, *rest]
    assert (await served.post(RESPONSES, {"model": "m", "input": compacted})).status == 400
    assert len(fake.requests) == 4


def step(*before, id="call_0", name="get_weather"):
    return [
        {"role": "assistant", "content": [*before, claude.CALLS[0] | {"id": id, "name": name}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": "Sunny"}]},
    ]


BLANK = {"type": "text", "text": "\n\n"}


@pytest.mark.parametrize("name", ["anthropic", "vertex-claude", "bedrock-claude"])
@pytest.mark.parametrize(
    "turns", [[*step(BLANK), *step(id="call_0-2")], [*step(), *step()], [*step(BLANK), *step(BLANK)]]
)
async def test_claude_takes_over_an_engines_blank_text_and_repeated_ids(backend, gateway, name, turns):
    fake, served = await serve(backend, gateway, name)
    assert (await served.post(MESSAGES, ASK | {"tools": [TOOL], "messages": [*HI, *turns]})).status == 200
    refused, resent = (sent.json["messages"][1:] for sent in fake.requests)
    assert (refused, resent) == (turns, [*step(), *step(id="call_0-2")])


async def test_a_clients_own_blank_text_is_left_for_claude_to_refuse(backend, gateway):
    fake, served = await serve(backend, gateway, "anthropic")
    answer = await served.post(MESSAGES, ASK | {"messages": [{"role": "user", "content": [BLANK]}]})
    assert (answer.status, len(fake.requests)) == (400, 1)


CALL = {"id": "a", "type": "function", "function": {"name": "f", "arguments": "{}"}}
LOOP = {
    "tools": [{"type": "function", "function": {"name": "f"}}],
    "messages": [
        *HI,
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "a", "content": "1"},
    ],
}


def thinking_type(request):
    return request.json.get("additionalModelRequestFields", request.json).get("thinking", {}).get("type")


@pytest.mark.parametrize("name", ["anthropic", "bedrock"])
async def test_only_a_budget_is_withheld_from_a_loop_that_began_without_thinking(backend, gateway, name):
    handler = refusing(name, "adaptive", "adaptive thinking is not supported on this model")
    fake, served = await serve(backend, gateway, name, handler)
    for fields in (LOOP, {}):
        assert (await served.chat(reasoning_effort="low", **fields)).status == 200
    assert list(map(thinking_type, fake.requests)) == ["adaptive", None, "enabled"]


async def test_what_was_learned_from_a_translation_never_changes_a_relayed_body(backend, gateway):
    handler = refusing("anthropic", "temperature", "`temperature` is deprecated for this model.")
    _, served = await serve(backend, gateway, "anthropic", handler)
    statuses = [(await served.post(path, ASK | {"temperature": 0})).status for path in (CHAT, MESSAGES)]
    assert statuses == [200, 400]


@pytest.mark.parametrize("name", ["anthropic", "vertex-claude", "bedrock-claude"])
async def test_claude_takes_over_a_tool_loop_that_began_without_reasoning(backend, gateway, name):
    def loop(*thinking):
        result = {"type": "tool_result", "tool_use_id": claude.CALLS[0]["id"], "content": "Sunny"}
        turns = [
            {"role": "assistant", "content": [*thinking, claude.CALLS[0]]},
            {"role": "user", "content": [result]},
        ]
        return ASK | THINKS | {"tools": [TOOL], "messages": [*HI, *turns]}

    fake, served = await serve(backend, gateway, name)
    for body in (loop(), loop(), loop(claude.THINKING)):
        assert (await served.post(MESSAGES, body)).status == 200
    assert ["thinking" in request.json for request in fake.requests] == [True, False, False, True]


async def test_an_open_schema_is_closed_when_claude_insists(backend, gateway):
    def handler(exchange):
        if b"additionalProperties" in exchange.body:
            return claude.claude()(exchange)
        refusal = "For 'object' type, 'additionalProperties' must be explicitly set to false"
        return exchange.reply(claude.error("invalid_request_error", refusal), 400)

    fake, served = await serve(backend, gateway, "anthropic", handler)
    spec = {"name": "a", "schema": {"anyOf": [SCHEMA, {"type": "object"}]}}
    assert (await served.chat(response_format={"type": "json_schema", "json_schema": spec})).status == 200
    sent = fake.requests[-1].json["output_config"]["format"]["schema"]
    assert sent == {
        "anyOf": [SCHEMA | {"additionalProperties": False}, {"type": "object", "additionalProperties": False}]
    }


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["gemini", "bedrock", "ollama"])
async def test_a_client_that_forbids_parallel_calls_gets_only_the_first(backend, gateway, name, stream):
    _, served = await serve(backend, gateway, name)
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    answer = await served.post(MESSAGES, ASK | {"tools": [TOOL], "tool_choice": choice, "stream": stream})
    content = claude.read_stream(answer.body).to_dict()["content"] if stream else answer.json["content"]
    assert [block["input"] for block in content if block["type"] == "tool_use"] == [{"city": "Paris"}]


@pytest.mark.parametrize("name", ["anthropic", "gemini", "bedrock", "ollama"])
async def test_a_call_that_was_cut_short_does_not_end_the_conversation(backend, gateway, name):
    fake, served = await serve(backend, gateway, name)
    asked, _, result = LOOP["messages"]
    cut = {"role": "assistant", "tool_calls": [CALL | {"function": {"name": "f", "arguments": '{"ci'}}]}
    assert (await served.chat(tools=LOOP["tools"], messages=[asked, cut, result])).status == 200
    assert json.dumps({"INVALID_JSON": '{"ci'}) in json.dumps(fake.requests[0].json)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["azure", "bedrock"])
async def test_long_tool_names_are_shortened_and_restored(backend, gateway, monkeypatch, name, stream):
    wanted, twin, withdrawn = (f"mcp__{'a' * 30}{letter}{'a' * 30}__take_screenshot" for letter in "xyz")
    names_sent = []

    def handler(exchange):
        names_sent.extend(re.findall(r'"name":"(.*?)"', exchange.body.decode()))
        [chosen] = {name for name in names_sent if names_sent.count(name) == 2}
        monkeypatch.setitem(claude.CALLS[0], "name", chosen)
        return FAMILIES[name].handler(exchange)

    _, served = await serve(backend, gateway, name, handler)
    fields = {
        "messages": [*HI, *step(name=withdrawn), {"role": "assistant", "content": "Done."}, *HI],
        "tools": [TOOL | {"name": wanted}, TOOL | {"name": twin}],
        "tool_choice": {"type": "tool", "name": wanted},
    }
    answer = await served.post(MESSAGES, ASK | fields | {"stream": stream})
    content = claude.read_stream(answer.body).to_dict()["content"] if stream else answer.json["content"]
    assert [block["name"] for block in content if block["type"] == "tool_use"] == [wanted, "get_weather"]
    assert len(set(names_sent)) == 3
    assert all(len(name) == 64 and name.endswith("__take_screenshot") for name in names_sent)


BY_URL = [{"role": "user", "content": [{"type": "input_image", "image_url": "https://a.test/cat.png"}]}]


@pytest.mark.parametrize(
    ("path", "fields", "param"),
    [
        (RESPONSES, {"input": BY_URL}, "input"),
        (RESPONSES, {"input": "Hi", "text": {"format": {"type": "json_object"}}}, "text.format"),
        (RESPONSES, {"input": "Hi", "max_output_tokens": 0}, "max_output_tokens"),
        (CHAT, {"messages": HI, "max_completion_tokens": 0}, "max_completion_tokens"),
        (MESSAGES, {"messages": HI, "max_tokens": 0}, "max_tokens"),
    ],
)
async def test_a_refusal_names_the_clients_own_field(backend, gateway, path, fields, param):
    _, served = await serve(backend, gateway, "bedrock")
    error = (await served.post(path, {"model": "m", **fields})).error
    assert error["message"].startswith(f"{param}: ") and error.get("param", param) == param
