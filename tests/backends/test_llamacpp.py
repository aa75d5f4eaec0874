"""The llama.cpp adapter, against recordings of llama.cpp."""

import pytest

from gateway.core.errors import GatewayError
from gateway.core.tokens import ChatQuery, PromptQuery
from gateway.protocols.request import Api, Request
from gateway.wire.json_object import JsonObject
from tests.support.openai_backend import HI, fails
from tests.support.recordings import adapter, lookups, named, recordings

RECORDED = recordings("llamacpp")
BEGUN = [*HI, {"role": "assistant", "content": "Hello, I"}]
IMAGE = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]


@pytest.mark.parametrize("given", [None, True, False])
async def test_a_prompt_gets_its_bos_unless_that_is_switched_off(cleanup, backend, given):
    recording = RECORDED[f"bos/tokenize_add_special_{str(given is not False).lower()}"]
    fake = await backend(recording, lookups("llamacpp"))
    query = PromptQuery(prompt=recording.body["content"], add_special_tokens=given)

    result = await adapter(cleanup, "llamacpp", fake.url).tokenizer.tokenize(query, "m", {})

    assert fake.requests[0].json == {"model": "m", **recording.body}
    assert (result.tokens, result.max_model_len) == (recording.json["tokens"], 2048)


async def test_pieces_that_are_not_text_are_spelled_as_bytes(cleanup, backend):
    engine = adapter(cleanup, "llamacpp", (await backend(RECORDED["tokenize_with_pieces_true"])).url)
    result = await engine.tokenizer.tokenize(PromptQuery(prompt="-", return_token_strs=True), "m", {})
    assert result.tokens == RECORDED["tokenize_with_pieces_false"].json["tokens"]
    assert result.token_strs[4:8] == [" 🙂", " ", "<0xE4><0xBD>", "<0xA0>"]


@pytest.mark.parametrize(
    ("query", "param"),
    [
        (ChatQuery(messages=BEGUN, continue_final_message=False), "continue_final_message"),
        (ChatQuery(messages=BEGUN, add_generation_prompt=False), "add_generation_prompt"),
        (ChatQuery(messages=BEGUN, add_generation_prompt=True), "add_generation_prompt"),
        (ChatQuery(messages=HI, continue_final_message=True), "continue_final_message"),
        (ChatQuery(messages=HI, extra={"chat_template": "x"}), "chat_template"),
        (ChatQuery(messages=IMAGE), "messages"),
    ],
)
async def test_what_it_would_get_wrong_is_refused(cleanup, query, param):
    with pytest.raises(GatewayError) as raised:
        await adapter(cleanup, "llamacpp", "http://127.0.0.1:1").tokenizer.tokenize(query, "m", {})
    assert (raised.value.code, raised.value.param) == ("unsupported", param)


@pytest.mark.parametrize(
    "recording", [r for r in named("llamacpp", ".*") if r.status == 500], ids=lambda r: r.name
)
async def test_each_recorded_500_was_the_clients_fault(cleanup, backend, recording):
    with pytest.raises(GatewayError) as raised:
        await adapter(cleanup, "llamacpp", (await backend(recording)).url).client.send("POST", recording.path)
    assert (raised.value.status, raised.value.code) == (400, "invalid_request")


@pytest.mark.parametrize("message", ["Compute error.", "Failed to parse input at pos 7: <tool_call>"])
async def test_its_own_failures_stay_500s(cleanup, backend, message):
    with pytest.raises(GatewayError) as raised:
        await adapter(cleanup, "llamacpp", (await backend(fails(500, message))).url).client.send("POST", "/")
    assert raised.value.status == 500


async def test_a_wrong_key_shows_although_the_list_of_models_needs_none(cleanup, backend):
    fake = await backend(routes=lookups("llamacpp") | {"/props": RECORDED["wrong_key"]})
    with pytest.raises(GatewayError) as raised:
        await adapter(cleanup, "llamacpp", fake.url).models()
    assert raised.value.status == 401


async def test_choices_cannot_be_asked_for_behind_the_gateways_back(cleanup):
    engine = adapter(cleanup, "llamacpp", "http://127.0.0.1:1")

    assert engine.encode(Request(Api.CHAT, JsonObject({"n": 2, "n_cmpl": 2})), "m").body.get("n_cmpl") == 2
    with pytest.raises(GatewayError) as raised:
        engine.encode(Request(Api.CHAT, JsonObject({"n_cmpl": 2})), "m")
    assert (raised.value.status, raised.value.param) == (400, "n_cmpl")
