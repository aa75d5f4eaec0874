"""Every client API against every family of backends, through the official clients."""

import anthropic
import openai
import pytest

from tests.support.anthropic_backend import CALLS, FINAL_TEXT, PREAMBLE, THOUGHT, TRY_AGAIN
from tests.support.clients import CONVERSATIONS, SYSTEM, ResponseFailed
from tests.support.openai_backend import HI
from tests.support.providers import BUSY, FAMILIES, KEY, serve

every_client = pytest.mark.parametrize("client", CONVERSATIONS)
every_family = pytest.mark.parametrize("name", FAMILIES)
plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])

RESULTS = ["result-for-paris", "result-for-tokyo"]


async def ask_for_calls(conversation, results=RESULTS):
    first = await conversation.turn()
    assert (first.text, first.finish) == (PREAMBLE, "tool_calls")
    assert [call[1:] for call in first.calls] == [(call["name"], call["input"]) for call in CALLS]
    assert len({call[0] for call in first.calls}) == len(CALLS)
    conversation.add_results(zip([call[0] for call in first.calls], results, strict=True))
    return first


@plain_and_streamed
@every_family
@every_client
async def test_a_tool_loop_gives_the_same_text_calls_and_usage(backend, gateway, client, name, stream):
    family, (fake, served) = FAMILIES[name], await serve(backend, gateway, name)
    conversation = CONVERSATIONS[client](served, "Weather in Paris and Tokyo?", stream=stream, tools=True)

    first = await ask_for_calls(conversation)
    second = await conversation.turn()

    assert (second.text, second.finish, second.calls) == (FINAL_TEXT, "stop", [])
    assert conversation.streamed == (FINAL_TEXT if stream else "")
    assert first.usage == second.usage == {"input": 40, "output": 30, **family.usage}
    last = fake.requests[-1]
    sent = last.body.decode()
    assert SYSTEM in sent and PREAMBLE in sent and 0 < sent.index(RESULTS[0]) < sent.index(RESULTS[1])
    assert "gwsig" not in sent
    assert sum(KEY in value for value in last.headers.values()) == 1
    # Chat has no standard field for Claude's thinking blocks, while the others' signatures ride on a call.
    if family.signature and (client != "chat" or "claude" not in family.model):
        assert sent.count(family.signature) == 1
    labels = {"gen_ai_token_type": "output", "backend": "b"}
    assert await served.metric("gen_ai_client_token_usage_sum", **labels) == 60


@every_family
@every_client
async def test_an_error_in_a_stream_reaches_the_client_as_its_own_kind(backend, gateway, client, name):
    family = FAMILIES[name]
    _, served = await serve(backend, gateway, name, family.breaks)
    conversation = CONVERSATIONS[client](served, "Hi", stream=True)

    with pytest.raises((openai.APIError, anthropic.APIStatusError, ResponseFailed), match=BUSY) as failure:
        await conversation.turn()

    assert conversation.streamed and FINAL_TEXT.startswith(conversation.streamed)
    if client == "messages":
        kinds = {429: "rate_limit_error", 500: "api_error", 529: "overloaded_error"}
        assert failure.value.body["error"]["type"] == kinds[family.busy_status]
    elif client == "chat":
        kinds = {429: "rate_limit_error", 500: "server_error", 529: "overloaded_error"}
        assert failure.value.type == kinds[family.busy_status]
    else:
        assert (failure.value.code == "rate_limit_exceeded") == (family.busy_status == 429)


@plain_and_streamed
@pytest.mark.parametrize(
    ("primary", "fallback"),
    [
        ("vllm", "mistral"),
        ("openai", "anthropic"),
        ("responses", "gemini"),
        ("mistral", "responses"),
        ("azure", "bedrock"),
        ("anthropic", "gemini"),
        ("gemini", "vertex"),
        ("gemini", "azure"),
        ("vertex", "bedrock"),
        ("vertex-claude", "responses"),
        ("bedrock", "anthropic"),
        ("bedrock-claude", "ollama"),
        ("ollama", "bedrock-claude"),
    ],
)
@every_client
async def test_another_provider_serves_the_middle_of_three_turns(
    backend, gateway, client, primary, fallback, stream
):
    one, other = FAMILIES[primary], FAMILIES[fallback]
    failing, healthy = await backend(one.handler), await backend(other.handler)
    targets = [
        {"backend": "one", "model": one.model},
        {"backend": "other", "model": other.model, "priority": 1},
    ]
    backends = {"one": one.backend(failing.url), "other": other.backend(healthy.url)}
    served = await gateway({"backends": backends, "models": {"m": {"targets": targets}}})
    conversation = CONVERSATIONS[client](served, "Weather in Paris and Tokyo?", stream=stream, tools=True)
    await ask_for_calls(conversation, [TRY_AGAIN] * 2)
    assert not healthy.requests

    failing.handler = lambda exchange: exchange.reply({"error": {"message": BUSY}}, 503)
    second = await ask_for_calls(conversation)
    failing.handler = one.handler
    third = await conversation.turn()

    assert second.usage == {"input": 40, "output": 30, **other.usage}
    assert (third.text, third.finish) == (FINAL_TEXT, "stop")
    in_middle, at_end = healthy.requests[-1].body.decode(), failing.requests[-1].body.decode()
    assert in_middle.count(TRY_AGAIN) == at_end.count(TRY_AGAIN) == 2
    assert all(result in at_end for result in RESULTS) and "gwsig" not in in_middle + at_end
    # Claude's signatures hold on every host. AI Studio's do not even on Vertex AI.
    stays_with_claude = "claude" in one.model and "claude" in other.model
    if one.signature:
        assert (one.signature in in_middle) == (stays_with_claude and client != "chat")
        assert (one.signature in at_end) == (client != "chat" or "claude" not in one.model)


@pytest.mark.parametrize("name", ["gemini", "vertex", "bedrock", "ollama", "azure"])
async def test_claude_codes_billing_block_does_not_spoil_another_providers_cache(backend, gateway, name):
    fake, served = await serve(backend, gateway, name)
    for nonce in ("a1", "b2"):
        system = [
            {"type": "text", "text": text} for text in (f"x-anthropic-billing-header: cch={nonce};", SYSTEM)
        ]
        await served.anthropic().messages.create(model="m", max_tokens=9, system=system, messages=HI)
    first, second = (request.body for request in fake.requests)
    assert first == second and SYSTEM.encode() in first


@plain_and_streamed
@pytest.mark.parametrize(
    "name", ["gemini", "bedrock", "bedrock-claude", "vertex-claude", "ollama", "responses"]
)
@every_client
async def test_reasoning_reaches_the_client_apart_from_the_text(backend, gateway, client, name, stream):
    _, served = await serve(backend, gateway, name)
    turn = await CONVERSATIONS[client](served, "Weather?", stream=stream, tools=True).turn()
    assert (turn.reasoning, turn.text) == (THOUGHT, PREAMBLE)
