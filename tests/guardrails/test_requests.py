"""What guardrails see of a request, and what happens when they block, rewrite or fail."""

import asyncio
import json

import aiohttp
import pytest

from tests.support.anthropic_backend import THOUGHT, claude
from tests.support.backend import free_port
from tests.support.clients import CONVERSATIONS
from tests.support.collector import Collector, set_tracing_environment
from tests.support.gateway import one_backend
from tests.support.openai_backend import HI, fails, says

PASSES = {"action": "NONE"}
MAIL = "ann@example.com"
BLOCKS = {"action": "BLOCKED", "blocked_reason": f"It has {MAIL}."}
ARGUMENTS = '{"to": "ann\\u0040example.com", "phone": 2025550143, "n": 1.50}'
SCHEMA = {"type": "object", "properties": {"to": {"enum": [MAIL], "description": f"Like {MAIL}"}}}
REQUESTS = {
    "/v1/chat/completions": {
        "messages": [
            {"role": "system", "content": MAIL},
            {"role": "user", "name": MAIL, "content": [{"type": "text", "text": "Call 202-555-0143"}]},
            {
                "role": "assistant",
                "reasoning_content": MAIL,
                "tool_calls": [
                    {"id": "c", "type": "function", "function": {"name": "f", "arguments": ARGUMENTS}}
                ],
            },
            {"role": "tool", "tool_call_id": "c", "content": MAIL},
        ],
        "tools": [{"type": "function", "function": {"name": "f", "description": MAIL, "parameters": SCHEMA}}],
        "chat_template_kwargs": {MAIL: "202-555-0143"},
        "a_new_field": [{"note": f"To {MAIL}"}],
    },
    "/v1/messages": {
        "max_tokens": 9,
        "system": [{"type": "text", "text": MAIL}],
        "messages": [
            {"role": "user", "content": MAIL},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {"id": MAIL}}],
            },
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": MAIL}]},
        ],
        "tools": [{"name": "f", "input_schema": SCHEMA}],
    },
    "/v1/responses": {
        "instructions": MAIL,
        "input": [
            {"role": "user", "content": [{"type": "input_text", "text": MAIL}]},
            {"type": "function_call", "call_id": "c", "name": "f", "arguments": ARGUMENTS},
            {"type": "function_call_output", "call_id": "c", "output": MAIL},
        ],
    },
    "/v1/completions": {"prompt": [MAIL, "Hi"], "suffix": MAIL},
    "/v1/embeddings": {"input": [MAIL]},
    "/v1/rerank": {"query": MAIL, "documents": [{"text": MAIL}]},
    "/v1/moderations": {"input": MAIL},
    "/v1/audio/speech": {"input": MAIL, "voice": "alloy"},
    "/v1/images/generations": {"prompt": MAIL},
    "/tokenize": {"prompt": MAIL},
}


@pytest.mark.parametrize("path", REQUESTS)
async def test_no_text_reaches_the_backend_unmasked(backend, guarded, pii, path):
    engine = await backend(says())
    await (await guarded(engine, pii)).post(path, {"model": "m", **REQUESTS[path]})
    assert engine.requests
    for sent in engine.requests:
        assert b"[EMAIL]" in sent.body
        assert b"example.com" not in sent.body and b"0143" not in sent.body


async def test_rewritten_arguments_stay_json_and_keep_their_other_values(backend, guarded, pii):
    engine = await backend(says())
    await (await guarded(engine, pii)).chat(**REQUESTS["/v1/chat/completions"])
    (call,) = engine.requests[-1].json["messages"][2]["tool_calls"]
    assert call["function"]["arguments"] == '{"to": "[EMAIL]", "phone": "[PHONE]", "n": 1.50}'


async def test_an_uploads_prompt_is_rewritten_and_its_file_is_not(backend, guarded, pii):
    engine = await backend({"text": "Hello"})
    running = await guarded(engine, pii)
    form = aiohttp.FormData({"model": "m", "prompt": MAIL})
    form.add_field("file", b"bob@example.org", filename="a.wav")
    async with running.session.post("/v1/audio/transcriptions", data=form) as answer:
        assert answer.status == 200
    sent = engine.requests[0].body
    assert b"[EMAIL]" in sent and MAIL.encode() not in sent and b"bob@example.org" in sent


async def test_it_is_told_the_texts_and_the_caller_but_no_secret_id_or_image(backend, guarded):
    engine, service = await backend(says()), await backend(PASSES)
    top = {"teams": {"search": {}}, "keys": {"ci": {"key": "secret-of-ci", "team": "search"}}}
    running = await guarded(engine, service, "openai", top, api_key="secret-of-guardrail")
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    texts = [{"type": "text", "text": text} for text in ("Hi", "Look", "Hi")]
    body = json.dumps(
        {"messages": [{"role": "user", "content": [image, *texts]}], "model": "m", "user": "ann"}, indent=1
    )
    await running.post(
        "/v1/chat/completions", body.encode(), key="secret-of-ci", headers={"x-request-id": "r1"}
    )

    (asked,) = service.requests
    assert (asked.path, asked.headers["x-api-key"]) == (
        "/beta/litellm_basic_guardrail_api",
        "secret-of-guardrail",
    )
    assert asked.json == {
        "input_type": "request",
        "texts": ["Look", "Hi"],
        "model": "m",
        "litellm_call_id": "r1",
        "request_data": {
            "user_api_key_alias": "ci",
            "user_api_key_team_id": "search",
            "user_api_key_team_alias": "search",
            "user_api_key_end_user_id": "ann",
        },
    }
    assert engine.requests[0].body == body.encode()


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages", "/v1/responses"])
async def test_a_blocked_request_gets_the_reason_and_reaches_no_backend(backend, guarded, path):
    engine = await backend(says())
    running = await guarded(engine, await backend(BLOCKS))
    answer = await running.post(path, {"model": "m", "stream": True, **REQUESTS[path]})
    assert (answer.status, engine.requests) == (400, [])
    assert answer.error["message"] == f"The guardrail 'g' blocked the request: It has {MAIL}."
    assert path == "/v1/messages" or answer.error["code"] == "blocked_by_guardrail"
    assert await running.metric("gateway_guardrail_checks_total", guardrail="g", result="blocked") == 1


@pytest.mark.parametrize(
    "body", [{"prompt": [1, 2]}, {"prompt": ["a", [1]]}, {"prompt": "a", "input_ids": [1]}]
)
async def test_token_ids_cannot_get_past_it(backend, guarded, pii, body):
    engine = await backend(says())
    answer = await (await guarded(engine, pii)).post("/v1/completions", {"model": "m", **body})
    assert (answer.status, engine.requests) == (400, [])
    assert "send text, not token ids" in answer.error["message"]


async def test_a_repeated_field_or_a_prompt_as_a_file_cannot_get_past_it(backend, guarded, pii):
    engine = await backend(says())
    running = await guarded(engine, pii)
    body = b'{"model": "m", "messages": [{"role": "user", "content": "ann@example.com", "content": "Hi"}]}'
    assert "a field twice" in (await running.post("/v1/chat/completions", body)).error["message"]
    form = aiohttp.FormData({"model": "m"})
    for name in "file", "prompt":
        form.add_field(name, MAIL.encode(), filename="a.wav")
    async with running.session.post("/v1/audio/transcriptions", data=form) as answer:
        assert "prompt must be text" in await answer.text()
    assert engine.requests == []


async def test_a_single_word_is_a_text_wherever_texts_are(backend, guarded):
    service = await backend(BLOCKS)
    running = await guarded(await backend(), service)
    call = {"type": "local_shell_call", "action": {"command": ["one"], "env": {"two": "three"}}}
    await running.post("/v1/rerank", {"model": "m", "query": "one", "documents": ["two", {"text": "three"}]})
    await running.post("/v1/responses", {"model": "m", "input": [call]})
    assert [each.json["texts"] for each in service.requests] == [["one", "two", "three"]] * 2


async def test_claudes_tool_loop_goes_on_after_its_thinking_was_rewritten(backend, guarded):
    def rewrites(exchange):
        texts = [each.replace(THOUGHT, "[REMOVED]") for each in exchange.json["texts"]]
        return exchange.reply({"action": "GUARDRAIL_INTERVENED", "texts": texts})

    def checks_signatures(exchange):
        refuses = fails(400, "messages.1.content.0: Invalid `signature` in `thinking` block")
        return (refuses if b"[REMOVED]" in exchange.body else claude())(exchange)

    running = await guarded(await backend(checks_signatures), await backend(rewrites), "anthropic")
    conversation = CONVERSATIONS["messages"](running, "Hi", stream=False, tools=True)
    conversation.add_results([(id, "Sunny") for id, _, _ in (await conversation.turn()).calls])
    assert (await conversation.turn()).text
    assert await running.metric("gateway_request_repairs_total", repair="no_thinking_blocks") == 1


FAILURES = {
    "slow": (lambda exchange: exchange.until_closed(), "did not answer within 0.2 s"),
    "dead": (None, "could not be reached"),
    "error": (fails(500, f"I broke on {MAIL}"), "answered 500"),
    "wrong key": (fails(401), "401"),
    "html": (lambda exchange: exchange.reply("<html>"), "not a verdict"),
    "no action": ({}, "not a verdict"),
    "unknown action": ({"action": "MAYBE"}, "not a verdict"),
    "no texts": ({"action": "GUARDRAIL_INTERVENED"}, "not a verdict"),
    "too many texts": ({"action": "GUARDRAIL_INTERVENED", "texts": ["a", "b"]}, "not a verdict"),
    "not texts": ({"action": "GUARDRAIL_INTERVENED", "texts": [None]}, "not a verdict"),
    "huge": ({"action": "GUARDRAIL_INTERVENED", "texts": ["a" * 2**21]}, "not a verdict"),
}


@pytest.mark.parametrize("failure", FAILURES)
async def test_a_failing_guardrail_follows_on_failure(backend, guarded, caplog, failure):
    handler, cause = FAILURES[failure]
    engine = await backend(says())
    service = f"http://127.0.0.1:{free_port()}" if handler is None else await backend(handler)
    timeout = 0.2 if failure == "slow" else 30

    denied = await (await guarded(engine, service, "openai", timeout=timeout)).chat()
    assert (denied.status, denied.error["code"], engine.requests) == (503, "guardrail_unavailable", [])
    assert cause in denied.error["message"]

    allowing = await guarded(engine, service, "openai", timeout=timeout, on_failure="allow")
    assert [(await allowing.chat()).status for _ in range(2)] == [200, 200]
    assert engine.requests[0].json["messages"] == HI
    assert await allowing.metric("gateway_guardrail_checks_total", result="failed") == 2
    assert caplog.text.count("The guardrail 'g' fails") == 2  # Once for each gateway.
    assert MAIL not in caplog.text + denied.error["message"]


async def test_the_teams_go_first_then_the_models_then_those_of_its_usable_fallbacks(backend, gateway):
    def appends(name):
        def handler(exchange):
            return exchange.reply(
                {"action": "GUARDRAIL_INTERVENED", "texts": [f"{exchange.json['texts'][0]} {name}"]}
            )

        return backend(handler)

    engine = await backend(says())
    config = one_backend(engine.url, model={"guardrails": ["model", "team"], "fallbacks": ["spare"]})
    config["models"] |= {"spare": {"targets": ["b"], "guardrails": ["spare"]}, "open": {"targets": ["b"]}}
    config["guardrails"] = {name: {"url": (await appends(name)).url} for name in ("team", "model", "spare")}
    config["teams"] = {"t": {"guardrails": ["team"]}}
    config["keys"] = {
        "a": {"key": "secret-a", "team": "t"},
        "b": {"key": "secret-b", "models": ["m", "open"]},
    }
    running = await gateway(config)
    for key, model in ("a", "m"), ("a", "open"), ("b", "m"), ("b", "open"):
        await running.chat(f"secret-{key}", model=model)
    sent = [each.json["messages"][0]["content"] for each in engine.requests]
    assert sent == ["Hi team model spare", "Hi team", "Hi model team", "Hi"]


async def test_a_slow_guardrail_holds_up_no_other_model(backend, gateway):
    engine, service = await backend(says()), await backend(lambda exchange: exchange.until_closed())
    config = one_backend(engine.url, guardrails={"g": {"url": service.url, "timeout": 60}})
    config["models"]["guarded"] = {"targets": ["b"], "guardrails": ["g"]}
    running = await gateway(config)
    waiting = asyncio.create_task(running.chat(model="guarded"))
    assert (await running.chat()).status == 200
    assert not waiting.done()
    waiting.cancel()


async def test_spans_show_the_rewritten_text_and_nothing_of_a_request_that_was_not_passed(
    backend, gateway, pii, monkeypatch
):
    engine, blocker = await backend(says(f"Write to {MAIL}")), await backend(BLOCKS)
    guardrails = {"pii": {"url": pii, "check": ["request", "response"]}, "no": {"url": blocker.url}}
    config = one_backend(engine.url, model={"guardrails": ["pii"]}, guardrails=guardrails)
    config["models"]["closed"] = {"targets": ["b"], "guardrails": ["no"]}
    async with Collector() as collector:
        set_tracing_environment(monkeypatch, collector.env)
        running = await gateway(config)
        for model, stream in ("m", False), ("m", True), ("closed", False), ("mistyped", False):
            await running.chat(model=model, stream=stream, messages=[{"role": "user", "content": MAIL}])
            span = await collector.next_span()
            assert "example.com" not in str(span.proto)
            if model == "m":
                assert span.attributes["llm.input_messages.0.message.content"] == "[EMAIL]"
                assert span.attributes["llm.output_messages.0.message.content"] == "Write to [EMAIL]"
