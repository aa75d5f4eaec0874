"""The Anthropic adapter against a strict fake of the API."""

import json

import pytest

from gateway.backends.base import ModelInfo
from gateway.backends.registry import create_backend
from gateway.config.schema import PlainSettings
from gateway.core.errors import GatewayError
from gateway.protocols.anthropic.client import MessagesClient
from gateway.protocols.openai.client import OpenAIChatClient
from gateway.protocols.request import Api, Request
from gateway.wire.client import create_client
from gateway.wire.json_object import JsonObject
from tests.support.anthropic_backend import PROMPT_TOKENS, claude, error
from tests.support.openai_backend import HI

KEY = "sk-ant-test-key"


@pytest.fixture
def adapter(cleanup):
    http = create_client()
    cleanup.push_async_callback(http.close)

    def create(url, **settings):
        return create_backend("b", PlainSettings(type="anthropic", url=url, api_key=KEY, **settings), http)

    return create


def request(api, **fields):
    body = JsonObject.parse(json.dumps({"model": "m", "messages": HI, **fields}).encode())
    return Request(api, body, translator=MessagesClient() if api is Api.MESSAGES else OpenAIChatClient())


async def generate(anthropic, api=Api.CHAT, headers=None, model="claude", **fields):
    payload = anthropic.encode(request(api, **fields), model)
    _, response = await anthropic.repairer.call(anthropic.generate, payload, headers or {})
    return await response.read()


@pytest.mark.parametrize(("suffix", "prefix"), [("", ""), ("/v1/", ""), ("/anthropic", "/anthropic")])
async def test_the_url_works_with_or_without_v1(adapter, backend, suffix, prefix):
    fake = await backend(claude())
    await generate(adapter(fake.url + suffix))
    [sent] = fake.requests
    assert sent.target == f"{prefix}/v1/messages"
    assert (sent.headers["x-api-key"], sent.headers["anthropic-version"]) == (KEY, "2023-06-01")
    assert "authorization" not in sent.headers


async def test_a_clients_version_goes_with_its_own_body_and_its_betas_join_ours(adapter, backend):
    fake = await backend(claude())
    anthropic = adapter(fake.url, headers={"Anthropic-Beta": "ours"})
    headers = {"anthropic-version": "2030-01-01", "anthropic-beta": "theirs"}
    await generate(anthropic, Api.MESSAGES, headers, max_tokens=5)
    await generate(anthropic, Api.CHAT, headers, temperature=0.5)
    await generate(anthropic)
    sent = [(x.headers["anthropic-version"], x.headers["anthropic-beta"]) for x in fake.requests]
    assert sent == [("2030-01-01", "theirs,ours"), ("2023-06-01", "theirs,ours"), ("2023-06-01", "ours")]


@pytest.mark.parametrize(
    ("api", "fields"),
    [
        (Api.CHAT, {"tools": [{"type": "function", "function": {"name": "f", "description": "Counts too"}}]}),
        (Api.MESSAGES, {"system": "Be brief.", "tools": [{"name": "f", "input_schema": {"type": "object"}}]}),
    ],
)
async def test_counting_sends_the_prompt_that_generating_does(adapter, backend, api, fields):
    fake = await backend(claude())
    anthropic = adapter(fake.url)
    payload = anthropic.encode(request(api, max_tokens=5, temperature=0.5, **fields), "claude")
    await (await anthropic.generate(payload, {})).read()
    counted = await anthropic.count(payload, {})

    generating, counting = fake.requests
    assert counting.path == "/v1/messages/count_tokens"
    assert counting.json | {"max_tokens": 5, "temperature": 0.5} == generating.json
    assert (counted.count, counted.origin, counted.tokens) == (PROMPT_TOKENS, "provider", None)
    assert counted.provider_answer == (b'{"input_tokens": 40}' if api is Api.MESSAGES else None)


async def test_a_clients_own_count_request_keeps_unknown_fields(adapter, backend):
    fake = await backend({"input_tokens": 3})
    anthropic = adapter(fake.url)
    await anthropic.count(anthropic.encode(request(Api.MESSAGES, next_year=1), "claude"), {})
    assert fake.requests[0].json == {"model": "claude", "messages": HI, "next_year": 1}


@pytest.mark.parametrize("answer", [{}, {"input_tokens": -1}, {"input_tokens": "9"}])
async def test_an_answer_without_a_count_is_an_error(adapter, backend, answer):
    anthropic = adapter((await backend(answer)).url)
    with pytest.raises(GatewayError) as caught:
        await anthropic.count(anthropic.encode(request(Api.CHAT), "claude"), {})
    assert caught.value.code == "bad_backend_response"


@pytest.mark.parametrize(("maximum", "budget"), [(6000, 3000), (1000, None)])
async def test_a_clamped_maximum_takes_the_thinking_budget_with_it(adapter, backend, maximum, budget):
    fake = await backend(claude())
    anthropic = adapter(fake.url)
    asked = request(Api.MESSAGES, max_tokens=32000, thinking={"type": "enabled", "budget_tokens": 31999})
    await (await anthropic.generate(anthropic.encode(asked, "claude").with_max_tokens(maximum), {})).read()
    assert fake.requests[0].json.get("thinking", {}).get("budget_tokens") == budget


def refusing(refusals):
    """A model that answers 400 with the message of the first text that the request holds."""

    async def handler(exchange):
        refusal = next((text for word, text in refusals.items() if word.encode() in exchange.body), None)
        await (
            exchange.reply(error("invalid_request_error", refusal), 400) if refusal else claude()(exchange)
        )

    return handler


NO_ADAPTIVE = {"adaptive": "adaptive thinking is not supported on this model"}
NO_EFFORT = {"effort": "This model does not support the effort parameter."}
NO_TEMPERATURE = {"temperature": "`temperature` is deprecated for this model."}
ON_BUDGET = {"thinking": {"type": "enabled", "budget_tokens": 16384}, "output_config": None}


@pytest.mark.parametrize(
    ("refusals", "fields", "expected"),
    [
        (NO_ADAPTIVE | NO_EFFORT, {"reasoning_effort": "high"}, ON_BUDGET),
        (NO_EFFORT | NO_ADAPTIVE, {"reasoning_effort": "high"}, ON_BUDGET),
        (NO_TEMPERATURE, {"temperature": 0.2}, {"temperature": None}),
        (
            {"top_p": "`temperature` and `top_p` cannot both be specified for this model."},
            {"temperature": 0.2, "top_p": 0.9},
            {"temperature": 0.2, "top_p": None},
        ),
        (
            {"enabled": '"thinking.type.enabled" is not supported for this model.'},
            {"thinking": {"type": "enabled", "budget_tokens": 2000}},
            {"thinking": {"type": "adaptive", "display": "summarized"}},
        ),
        (
            {"disabled": '"thinking.type.disabled" is not supported for this model.'},
            {"reasoning_effort": "none"},
            {"thinking": None},
        ),
        (
            {"disabled": 'To turn thinking off on this model, send "thinking": {"type": "between_tools"}'},
            {"reasoning_effort": "none"},
            {"thinking": {"type": "between_tools"}},
        ),
    ],
)
async def test_a_hint_that_a_model_refuses_is_learned_once(adapter, backend, refusals, fields, expected):
    fake = await backend(refusing(refusals))
    anthropic = adapter(fake.url)
    await generate(anthropic, **fields)
    accepted, calls = fake.requests[-1].json, len(fake.requests)
    assert {name: accepted.get(name) for name in expected} == expected

    await generate(anthropic, **fields)
    assert [sent.json for sent in fake.requests[calls:]] == [accepted]
    await generate(anthropic, model="another", **fields)
    assert len(fake.requests) == 2 * calls + 1


@pytest.mark.parametrize(
    ("api", "refusals", "calls"),
    [
        (Api.MESSAGES, NO_TEMPERATURE, 1),
        (Api.CHAT, {"Hi": "Something else is wrong."}, 1),
        (Api.CHAT, {"Hi": NO_TEMPERATURE["temperature"]}, 2),
    ],
)
async def test_other_refusals_reach_the_client(adapter, backend, api, refusals, calls):
    fake = await backend(refusing(refusals))
    with pytest.raises(GatewayError) as caught:
        await generate(adapter(fake.url), api, max_tokens=5, temperature=0.2)
    assert (caught.value.message, len(fake.requests)) == (*refusals.values(), calls)


async def test_models_are_listed_over_pages_and_found_by_alias(adapter, backend):
    def pages(exchange):
        if "after_id=first" in exchange.target:
            return exchange.reply({"data": [{"id": "second", "max_input_tokens": None}], "has_more": False})
        return exchange.reply({"data": [{"id": "first", "max_input_tokens": 200000}], "has_more": True})

    routes = {"/v1/models": pages, "/v1/models/an%2Falias": {"id": "first", "max_input_tokens": 200000}}
    anthropic = adapter((await backend(routes=routes)).url)
    assert await anthropic.models() == [ModelInfo("first", 200000), ModelInfo("second")]
    assert await anthropic.context_window("an/alias") == 200000
    assert await anthropic.model("second") == ModelInfo("second")
    assert await anthropic.model("missing") is None


async def test_a_server_without_a_model_list_cannot_be_asked_but_a_refused_key_is_an_error(adapter, backend):
    assert await adapter((await backend()).url).models() is None
    refusal = error("authentication_error", f"invalid x-api-key {KEY}")
    fake = await backend(routes={"/v1/models": lambda exchange: exchange.reply(refusal, 401)})
    with pytest.raises(GatewayError, match=r"invalid x-api-key \[redacted\]"):
        await adapter(fake.url).models()
