import json

import pytest

from tests.support.needs import shared
from tests.support.openai_backend import HI
from tests.support.providers import FAMILIES, KEY, serve

REQUESTS = {
    "/v1/chat/completions": {"messages": HI},
    "/v1/completions": {"prompt": "Hi"},
    "/v1/embeddings": {"input": "Hi"},
    "/v1/messages": {"messages": HI, "max_tokens": 9},
    "/v1/responses": {"input": "Hi"},
    "/v1/responses/input_tokens": {"input": "Hi"},
}
DEPLOYED = ["chat/completions", "completions", "embeddings", "chat/completions"]
RESPONSES = ["responses", "responses/input_tokens"]
GA, PREVIEW = "2024-10-21", "2025-04-01-preview"


def deployed(version):
    return [f"/openai/deployments/a%2Fb/{route}?api-version={version}" for route in DEPLOYED]


@pytest.mark.parametrize("suffix", ["", "/openai/v1/"])
@pytest.mark.parametrize(
    ("version", "targets"),
    [
        (None, [f"/openai/v1/{route}" for route in DEPLOYED + RESPONSES]),
        (GA, deployed(GA) + [f"/openai/v1/{route}" for route in RESPONSES]),
        (PREVIEW, deployed(PREVIEW) + [f"/openai/{route}?api-version={PREVIEW}" for route in RESPONSES]),
    ],
)
async def test_paths_and_the_key(backend, gateway, version, targets, suffix):
    fake = await backend(lambda exchange: exchange.reply({"error": {"message": "Seen"}}, 400))
    served = await gateway(FAMILIES["azure"].config(fake.url + suffix, "a/b", api_version=version))
    for path, body in REQUESTS.items():
        await served.post(path, {"model": "m", **body})
    assert [request.target for request in fake.requests] == targets
    for request in fake.requests:
        assert (request.headers["api-key"], request.json["model"]) == (KEY, "a/b")
        assert "authorization" not in request.headers
    assert fake.requests[3].json["max_completion_tokens"] == 9


async def test_a_recorded_answer_keeps_its_filter_results(backend, gateway):
    rows = map(json.loads, shared("data/openai.jsonl").read_text().splitlines())
    recorded = next(row for row in rows if row["name"] == "azure-chat-basic")["response"]["body_text"]
    _, served = await serve(backend, gateway, "azure", lambda exchange: exchange.reply(recorded))
    assert (await served.chat()).body.decode() == recorded


async def test_tokenize_is_unsupported_without_a_call(backend, gateway):
    fake, served = await serve(backend, gateway, "azure")
    answer = await served.post("/tokenize", {"model": "m", "messages": HI})
    assert answer.error["code"] == "unsupported" and "tokenizer" in answer.error["message"]
    assert not fake.requests


async def test_input_tokens_are_azures_count_or_a_labelled_estimate(backend, gateway):
    fake, served = await serve(
        backend, gateway, "azure", {"object": "response.input_tokens", "input_tokens": 77}
    )
    assert (await served.openai().responses.input_tokens.count(model="m", input="Hi")).input_tokens == 77
    fake.handler = lambda exchange: exchange.reply(
        {"error": {"code": "404", "message": "Resource not found"}}, 404
    )
    answer = await served.post("/v1/responses/input_tokens", {"model": "m", "input": "Another"})
    assert (answer.status, answer.headers["x-gateway-token-source"]) == (200, "estimate")
