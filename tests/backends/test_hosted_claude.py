"""Claude's own format on Vertex AI and Bedrock, compared with what Anthropic's SDK sends those clouds."""

import base64
import json
from urllib.parse import unquote

import anthropic
import pytest

from tests.support import anthropic_backend as claude
from tests.support.openai_backend import HI
from tests.support.providers import FAMILIES, KEY, serve

both_clouds = pytest.mark.parametrize("name", ["vertex-claude", "bedrock-claude"])

INTERLEAVED = "interleaved-thinking-2025-05-14"
REQUEST = {"system": "Be brief.", "messages": HI, "thinking": {"type": "enabled", "budget_tokens": 2000}}


@pytest.fixture
def cloud_client(cleanup):
    def connect(name, url):
        if name == "vertex-claude":
            place = {"project_id": "acme", "region": "us-central1", "base_url": f"{url}/v1"}
            client = anthropic.AsyncAnthropicVertex(access_token=KEY, max_retries=0, **place)
        else:
            client = anthropic.AsyncAnthropicBedrock(
                api_key=KEY, aws_region="us-east-1", base_url=url, max_retries=0
            )
        cleanup.push_async_callback(client.close)
        return client

    return connect


def essentials(exchange):
    body = exchange.json
    if "input" in body:
        body = json.loads(base64.b64decode(body["input"]["invokeModel"]["body"]))
    del body["anthropic_version"]
    return (
        unquote(exchange.path),
        body,
        exchange.headers["authorization"],
        exchange.headers.get("anthropic-beta"),
    )


@both_clouds
@pytest.mark.parametrize("action", ["create", "stream", "count"])
async def test_the_cloud_gets_what_anthropics_own_client_would_send(
    backend, gateway, cloud_client, name, action
):
    async def act(client, model):
        request = REQUEST | {"model": model, "extra_headers": {"anthropic-beta": INTERLEAVED}}
        if action == "count":
            return await client.messages.count_tokens(**request)
        if action == "create":
            return await client.messages.create(max_tokens=4000, **request)
        return [
            event async for event in await client.messages.create(max_tokens=4000, stream=True, **request)
        ]

    model = FAMILIES[name].model.removeprefix("us.")
    fake, served = await serve(backend, gateway, name, model=model)
    direct, relayed = await act(cloud_client(name, fake.url), model), await act(served.anthropic(), "m")

    assert essentials(fake.requests[0]) == essentials(fake.requests[1])
    assert relayed.input_tokens == direct.input_tokens == 40 if action == "count" else relayed == direct


@both_clouds
async def test_a_clients_beta_flags_join_the_configured_ones(backend, gateway, name):
    fake, served = await serve(backend, gateway, name, headers={"anthropic-beta": "fast-mode-2026-02-01"})
    headers = {"anthropic-beta": f"brand-new-2027-01-01, {INTERLEAVED}"}
    await served.post("/v1/messages", {"model": "m", "max_tokens": 9, "messages": HI}, headers=headers)
    sent = fake.requests[0]
    betas = (
        sent.headers["anthropic-beta"].split(",") if name == "vertex-claude" else sent.json["anthropic_beta"]
    )
    assert betas == ["brand-new-2027-01-01", INTERLEAVED, "fast-mode-2026-02-01"]
    assert ("anthropic-beta" in sent.headers) != ("anthropic_beta" in sent.json)


@both_clouds
async def test_the_version_is_the_one_that_every_model_takes_unless_the_body_names_another(
    backend, gateway, name
):
    fake, served = await serve(backend, gateway, name)
    for extra in ({}, {"anthropic_version": "2026-10-21"}):
        await served.anthropic().messages.create(model="m", max_tokens=9, messages=HI, extra_body=extra)
    usual = {"vertex-claude": "vertex-2023-10-16", "bedrock-claude": "bedrock-2023-05-31"}[name]
    assert [request.json["anthropic_version"] for request in fake.requests] == [usual, "2026-10-21"]


@both_clouds
async def test_a_chat_is_counted_by_the_cloud(backend, gateway, name):
    _, served = await serve(backend, gateway, name)
    answer = await served.post("/tokenize", {"model": "m", "messages": HI})
    assert (answer.json["count"], answer.headers["x-gateway-token-source"]) == (40, "provider")


async def test_vertex_counts_for_a_model_without_its_version_alias(backend, gateway):
    fake, served = await serve(backend, gateway, "vertex-claude", model="claude-opus-4-6@default")
    await served.anthropic().messages.count_tokens(model="m", messages=HI)
    assert fake.requests[0].json["model"] == "claude-opus-4-6"


@both_clouds
async def test_a_hint_that_the_model_refuses_is_dropped(backend, gateway, name):
    def handler(exchange):
        if "temperature" not in exchange.json:
            return FAMILIES[name].handler(exchange)
        return exchange.reply(
            claude.error("invalid_request_error", "`temperature` is deprecated for this model."), 400
        )

    _, served = await serve(backend, gateway, name, handler)
    assert (await served.chat(temperature=0)).status == 200
