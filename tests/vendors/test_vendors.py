"""Each vendor's row, against a fake that refuses what the vendor does."""

import pytest

from gateway.config import vendors
from gateway.limits import price_catalog
from tests.support.gateway import one_backend
from tests.support.providers import openai_server
from tests.support.scheduling import assistant, user
from tests.support.vendor_backends import VENDORS, strict

ID = "toolu_01XFDUDYJgAACzvnptvVoYEL"
SCHEMA = {"type": "object", "properties": {}}
CALL = {"id": ID, "type": "function", "function": {"name": "f", "arguments": "{}"}}
REQUESTS = {
    "/v1/messages": {
        "max_tokens": 2000,
        "top_k": 5,
        "thinking": {"type": "enabled", "budget_tokens": 1024},
        "metadata": {"user_id": "ann"},
        "tools": [{"name": "f", "input_schema": SCHEMA}],
        "messages": [
            user("Hi"),
            assistant(
                [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text", "text": "Yes?"}]
            ),
            user("Call it"),
            assistant([{"type": "tool_use", "id": ID, "name": "f", "input": {}}]),
            user(
                [
                    {"type": "tool_result", "tool_use_id": ID, "content": "1"},
                    {"type": "text", "text": "Go on"},
                ]
            ),
        ],
    },
    "/v1/responses": {
        "reasoning": {"effort": "high"},
        "store": False,
        "tools": [{"type": "function", "name": "f", "parameters": SCHEMA}],
        "input": [
            user("Hi"),
            {"type": "function_call", "call_id": ID, "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": ID, "output": "1"},
            {"role": "developer", "content": "Be brief."},
            user("Go on"),
        ],
    },
    "/v1/chat/completions": {
        "max_completion_tokens": 9,
        "seed": 1,
        "user": "ann",
        "messages": [
            {"role": "developer", "content": "Be brief."},
            user("Hi"),
            {**assistant(None), "reasoning": "Hm.", "reasoning_content": "Hm.", "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": ID, "content": "1"},
            user("Go on"),
        ],
    },
}
every_vendor = pytest.mark.parametrize("name", vendors.VENDORS)


async def send_all(running):
    for path, body in REQUESTS.items():
        for stream in (True, False):
            answer = await running.post(path, {"model": "m", "stream": stream, **body})
            assert answer.status == 200, answer.body


@every_vendor
async def test_a_vendors_own_type_is_never_refused(backend, gateway, name):
    fake = await backend(strict(VENDORS[name], openai_server))
    running = await gateway(one_backend(fake.url, name, {"api_key": "secret-key", "apis": ["chat"]}))
    await send_all(running)
    assert len(fake.requests) == 6 and await running.metric("gateway_request_repairs_total") == 0
    assert fake.requests[0].headers["authorization"] == "Bearer secret-key"


@every_vendor
async def test_a_plain_openai_backend_learns_the_vendor(backend, gateway, name):
    fake = await backend(strict(VENDORS[name], openai_server))
    running = await gateway(one_backend(fake.url))
    await send_all(running)
    fake.requests.clear()
    await send_all(running)
    assert len(fake.requests) == 6
    assert await running.metric("gateway_request_repairs_total", backend="b", repair="chat_api") == 4


@every_vendor
def test_a_row_names_a_provider_of_the_catalogue_and_gives_its_reasons(name):
    row = vendors.VENDORS[name]
    assert row.prices in {provider.id for provider in price_catalog.get_snapshot().providers}
    assert all(reason.endswith(".") for reason in row.quirks.values())


@pytest.mark.parametrize(("name", "status"), [("groq", 200), ("mistral", 400), ("deepseek", 400)])
async def test_a_prefill_is_continued_or_refused_but_never_dropped(backend, gateway, name, status):
    fake = await backend(strict(VENDORS[name], openai_server))
    body = {"model": "m", "max_tokens": 9, "messages": [user("Hi"), assistant("Well,")]}
    answer = await (await gateway(one_backend(fake.url, name))).post("/v1/messages", body)
    assert (answer.status, len(fake.requests)) == (status, status == 200)


async def test_deepseek_is_told_not_to_think_in_its_own_way(backend, gateway):
    fake = await backend(openai_server)
    body = {"model": "m", "max_tokens": 9, "messages": [user("Hi")], "thinking": {"type": "disabled"}}
    await (await gateway(one_backend(fake.url, "deepseek"))).post("/v1/messages", body)
    assert fake.requests[0].json["thinking"] == {"type": "disabled"}


@pytest.mark.parametrize(
    "listed",
    [
        {"data": [{"id": "m", "context_window": 4096}]},
        {"data": [{"id": "m", "max_context_length": 4096}]},
        [{"id": "m", "context_length": 4096}],
    ],
)
async def test_a_window_is_read_from_the_vendors_list(backend, gateway, listed):
    running = await gateway(one_backend((await backend(routes={"/v1/models": listed})).url, "together"))
    assert (await running.get("/v1/models")).json["data"][0]["max_model_len"] == 4096
