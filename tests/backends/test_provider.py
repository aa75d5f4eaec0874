"""What holds on every provider: refused hints, a limit of one call, and errors in the client's terms."""

import pytest

from tests.support import anthropic_backend as claude
from tests.support.openai_backend import HI
from tests.support.providers import FAMILIES, serve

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
    assert sent == {"anyOf": [SCHEMA | {"additionalProperties": False}, {"type": "object"}]}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("name", ["gemini", "bedrock", "ollama"])
async def test_a_client_that_forbids_parallel_calls_gets_only_the_first(backend, gateway, name, stream):
    _, served = await serve(backend, gateway, name)
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    answer = await served.post(MESSAGES, ASK | {"tools": [TOOL], "tool_choice": choice, "stream": stream})
    content = claude.read_stream(answer.body).to_dict()["content"] if stream else answer.json["content"]
    assert [block["input"] for block in content if block["type"] == "tool_use"] == [{"city": "Paris"}]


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
