"""What one request teaches the gateway must not change another's, nor cost more than its size."""

import pytest

from tests.support import anthropic_backend as claude
from tests.support import gemini_backend as google
from tests.support.gateway import one_backend, several_backends
from tests.support.openai_backend import HI, fails, says
from tests.support.providers import FAMILIES, openai_server, serve
from tests.support.scheduling import assistant

MESSAGES, RESPONSES = "/v1/messages", "/v1/responses"
ASK = {"model": "m", "max_tokens": 99, "messages": HI}
FLAG = "context-1m-2025-08-07"


def quotes_unknown_fields(exchange):
    if unknown := [name for name in exchange.json if " " in name]:
        return fails(400, f"Unknown parameter: '{unknown[0]}'.")(exchange)
    if b"rs_1" in exchange.body:
        return fails(404, "Reasoning rs_1 could not be found")(exchange)
    return openai_server(exchange)


@pytest.mark.parametrize(
    ("path", "odd"),
    [
        (RESPONSES, {"Responses API is not": 1}),
        (RESPONSES, {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}, *HI]}),
        ("/v1/chat/completions", {"use /responses": 1}),
    ],
)
async def test_a_request_cannot_move_its_model_to_the_other_api(backend, gateway, path, odd):
    fake = await backend(quotes_unknown_fields)
    running = await gateway(one_backend(fake.url))
    plain = {"model": "m", "input" if path == RESPONSES else "messages": HI}
    assert (await running.post(path, plain | odd)).status in (400, 404)
    assert (await running.post(path, plain)).status == 200
    assert {each.path for each in fake.requests} == {path}


async def test_a_probe_confirms_a_switch_of_api_that_the_prompt_might_have_caused(backend, gateway):
    refuse = fails(400, "This model is only supported in v1/responses.")
    fake = await backend(lambda exchange: (openai_server if exchange.path == RESPONSES else refuse)(exchange))
    running = await gateway(one_backend(fake.url))
    for _ in range(2):
        assert (await running.chat(messages=[{"role": "user", "content": "Short responses!"}])).status == 200
    assert [each.path == RESPONSES for each in fake.requests] == [False, False, True, True]


async def test_input_that_a_refusal_quotes_names_no_field(backend, gateway):
    def handle(exchange):
        if "store" not in exchange.json:
            return openai_server(exchange)
        detail = {"type": "extra_forbidden", "loc": ["body", "store"], "input": exchange.json["store"]}
        return exchange.reply({"detail": [detail]}, 422)

    fake = await backend(handle)
    running = await gateway(one_backend(fake.url))
    history = [*HI, assistant("a") | {"reasoning_content": "r"}, *HI]
    await running.chat(messages=history, store={"type": "extra_forbidden", "loc": ["reasoning_content"]})
    assert fake.requests[-1].json["messages"] == history


@pytest.mark.parametrize(
    ("odd", "message", "field", "value"),
    [
        (
            {"logprobs": True},
            "logprobs is not supported with reasoning_effort 'high'.",
            "reasoning_effort",
            "high",
        ),
        ({"seed": 1}, "Requests with max_tokens > 4096 must have stream=true", "max_tokens", 32000),
    ],
)
async def test_a_refusal_with_a_condition_is_not_remembered(backend, gateway, odd, message, field, value):
    def handle(exchange):
        is_refused = (odd | {field: value}).items() <= exchange.json.items()
        return (fails(400, message) if is_refused else says())(exchange)

    fake = await backend(handle)
    running = await gateway(one_backend(fake.url, "vllm", model={"clamp_max_tokens": True}))
    assert (await running.chat(**odd, **{field: value})).status == 200
    await running.chat(**{field: value})
    assert fake.requests[-1].json[field] == value


async def test_a_refusal_of_a_hosted_tools_strict_leaves_other_tools_strict(backend, gateway):
    def handle(exchange):
        if exchange.json["tools"][0].get("type") and "strict" in exchange.json["tools"][0]:
            message = "tools.0.mcp_toolset.strict: Extra inputs are not permitted"
            return exchange.reply(claude.error("invalid_request_error", message), 400)
        return exchange.reply(claude.message("Hi"))

    fake, running = await serve(backend, gateway, "anthropic", handle)
    own = [{"name": "f", "strict": True, "input_schema": {"type": "object"}}]
    assert (
        await running.post(MESSAGES, ASK | {"tools": [{"type": "mcp_toolset", "strict": True}]})
    ).status == 400
    await running.post(MESSAGES, ASK | {"tools": own})
    assert fake.requests[-1].json["tools"] == own


def vertex_with_one_flag(exchange):
    flags = [flag for flag in exchange.headers.get("anthropic-beta", "").split(",") if flag not in ("", FLAG)]
    if flags:
        message = f"Unexpected value(s) `{flags[0]}` for the `anthropic-beta` header."
    elif "context_management" in exchange.json:
        message = "context_management: Extra inputs are not permitted"
    else:
        return exchange.reply(claude.message("Hi"))
    return exchange.reply(claude.error("invalid_request_error", message), 400)


@pytest.mark.parametrize("lookalike", [f"x/{FLAG}", f"x.{FLAG}", f"x`{FLAG}"])
async def test_a_refused_flag_does_not_take_a_valid_one_with_it(backend, gateway, lookalike):
    fake, running = await serve(backend, gateway, "vertex-claude", vertex_with_one_flag)
    await running.post(MESSAGES, ASK, headers={"anthropic-beta": f"{FLAG},{lookalike}"})
    assert fake.requests[-1].headers["anthropic-beta"] == FLAG


async def test_a_field_is_dropped_only_together_with_a_flag(backend, gateway):
    _, running = await serve(backend, gateway, "vertex-claude", vertex_with_one_flag)
    body = ASK | {"context_management": {"edits": []}}
    assert (await running.post(MESSAGES, body, headers={"anthropic-beta": FLAG})).status == 400
    assert (await running.post(MESSAGES, body, headers={"anthropic-beta": "other-flag"})).status == 200


async def test_made_up_flags_cause_a_bounded_number_of_probes(backend, gateway):
    refuse = lambda exchange: exchange.reply({"message": "invalid beta flag"}, 400)  # noqa: E731
    fake, running = await serve(backend, gateway, "bedrock-claude", refuse)
    for turn in range(5):
        flags = ",".join(f"flag-{turn}-{index}" for index in range(32))
        await running.post(MESSAGES, ASK, headers={"anthropic-beta": flags})
    assert sum(each.json["max_tokens"] == 1 for each in fake.requests) == 64


async def test_a_name_that_an_error_quotes_blames_nobody(backend, gateway):
    first, second = (
        await backend(fails(400, "Invalid schema for function 'rate_limit': no.")),
        await backend(says()),
    )
    running = await gateway(several_backends([(first, {}), (second, {"priority": 1})]))
    assert (await running.chat()).status == 400


async def test_a_reshaped_schema_stays_near_its_size(backend, gateway):
    fake, running = await serve(backend, gateway, "anthropic", claude.message("Hi"))
    nested = {"pattern": "\\"}
    for _ in range(20):
        nested = {"not": nested}
    await running.chat(
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": nested}}
    )
    shared = {
        "$defs": {"a": {"properties": {f"p{index}": {} for index in range(300)}}},
        "anyOf": [{"$ref": "#/$defs/a"}] * 300,
    }
    await running.chat(tools=[{"type": "function", "function": {"name": "f", "parameters": shared}}])
    assert [len(each.body) < 20_000 for each in fake.requests] == [True, True]


async def test_a_client_cannot_name_a_model_of_another_project(backend, gateway):
    fake = await backend(google.response([{"text": "Hi"}]))
    other = "projects/other/locations/us-central1/endpoints/1"
    models = {"*": {"targets": ["b"]}, "tuned": {"targets": [{"backend": "b", "model": other}]}}
    running = await gateway({"backends": {"b": FAMILIES["vertex"].backend(fake.url)}, "models": models})
    assert (await running.chat(model=other)).status == 400 and not fake.requests
    assert (await running.chat(model="tuned")).status == 200
