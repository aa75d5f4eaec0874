"""Telemetry as it comes out of a running gateway."""

import asyncio
import json

import pytest

from tests.support.gateway import eventually, one_backend
from tests.support.needs import shared
from tests.support.openai_backend import HI, chunks, fails, says

JSON_VALUED = (".value", "invocation_parameters", "json_schema")


def comparable(name, value):
    if isinstance(value, dict):
        return [item["doubleValue"] for item in value["values"]]
    return json.loads(value) if name.endswith(JSON_VALUED) else value


@pytest.mark.parametrize("collector", ["http/protobuf", "grpc"], indirect=True)
async def test_recorded_exchanges_pass_unchanged_and_yield_their_spans(collector, backend, gateway):
    rows = [json.loads(line) for line in shared("data/openai.jsonl").read_text().splitlines()]
    fake = await backend()
    running = await gateway(one_backend(fake.url) | {"models": {"*": {"targets": ["b"]}}})
    assert len(rows) == 26
    for row in rows:
        request, response, recorded = row["request"], row["response"], row["span"]
        fake.handler = lambda exchange, response=response: exchange.reply(
            response["body_text"], response["status"], content_type=response["content_type"]
        )
        path = "/v1/chat/completions" if "azure" in row["name"] else request["path"]
        earlier = len(fake.requests)
        answer = await running.post(path, request["body_text"].encode())

        # One recorded refusal asks for max_completion_tokens, so a repaired request follows the first.
        sent, first = json.loads(request["body_text"]), fake.requests[earlier]
        if sent.get("stream"):
            assert first.json == sent | {"stream_options": {"include_usage": True}}, row["name"]
        else:
            assert first.body == request["body_text"].encode(), row["name"]
        assert answer.status == response["status"], row["name"]
        if answer.status == 200:
            assert answer.body.decode() == response["body_text"], row["name"]
        else:
            assert answer.json == json.loads(response["body_text"]), row["name"]

        span = await collector.next_span()
        assert (span.name, span.status) == (recorded["name"], recorded["status"]), row["name"]
        assert list(span.events) == recorded["events"], row["name"]
        for name, value in recorded["attributes"].items():
            assert comparable(name, span.attributes[name]) == comparable(name, value), (row["name"], name)
        assert "gateway.truncated" not in span.attributes


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", {"messages": HI}),
        ("/v1/messages", {"messages": HI, "max_tokens": 5}),
        ("/v1/responses", {"input": "Hi"}),
    ],
)
async def test_every_chat_api_has_messages_and_tokens(collector, backend, gateway, path, body, stream):
    fake = await backend(says())
    running = await gateway(one_backend(fake.url, "sglang"))
    await running.post(path, body | {"model": "m", "stream": stream}, headers={"Agent-Session-Id": "s1"})
    span = await collector.next_span()
    expected = {
        "llm.input_messages.0.message.content": "Hi",
        "llm.output_messages.0.message.content": "Hello there",
        "llm.model_name": "served-model",
        "llm.token_count.total": 11,
        "session.id": "s1",
    }
    assert {name: span.attributes.get(name) for name in expected} == expected
    assert span.proto.span_id.hex() in fake.requests[0].headers["traceparent"]
    assert ("First Token Stream Event" in span.events) == stream
    assert await running.metric("gen_ai_client_token_usage_sum", gen_ai_operation_name="chat") == 11


async def test_token_routes(collector, gateway):
    running = await gateway({"backends": {}, "models": {"m": {"tokenizer": "characters"}}})
    await running.post("/tokenize", {"prompt": "Hi"})
    span = await collector.next_span()
    assert (span.name, span.attributes["tokenize.request_type"]) == ("Tokenize", "completion")
    assert span.attributes["tokenize.token_count"] == span.attributes["tokenize.tokens_returned"] == 2
    await running.post("/detokenize", {"tokens": [72, 105]})
    span = await collector.next_span()
    assert (span.name, json.loads(span.attributes["output.value"])["text"]) == ("Detokenize", "Hi")
    assert await running.metric("gen_ai_client_token_usage_sum") == 2
    assert await running.metric("gateway_key_tokens_total") == 0


async def test_an_unreadable_request_has_a_span(collector, backend, gateway):
    running = await gateway(one_backend((await backend()).url))
    await running.post("/v1/chat/completions", b"{")
    assert (await collector.next_span()).events["exception"][1]["exception.type"] == "BadRequestError"


async def test_a_client_that_leaves_has_a_span_of_what_it_got(collector, backend, gateway):
    async def stalls(exchange):
        await exchange.start()
        await asyncio.sleep(0.1)
        await exchange.send(b"".join(chunks()[:2]))
        await exchange.until_closed()

    running = await gateway(one_backend((await backend(stalls)).url))
    async with running.session.post(
        "/v1/chat/completions", json={"messages": HI, "stream": True}
    ) as response:
        await response.content.readuntil(b"Hello")
        await asyncio.sleep(0.1)
        response.close()
    span = await collector.next_span()
    assert span.attributes["gateway.status"] == 499
    assert span.attributes["llm.output_messages.0.message.content"] == "Hello"
    first_token = span.events["First Token Stream Event"][0]
    assert span.proto.start_time_unix_nano + 5e7 < first_token < span.proto.end_time_unix_nano - 5e7


async def test_the_log_of_a_process_has_no_prompt_or_key_and_sigterm_flushes(
    collector, backend, gateway_process
):
    fake = await backend(fails(400, "Cannot read 'private words'"))
    config = one_backend(fake.url, keys={"team": {"key": "sk-private-0123456789"}})
    running = await gateway_process(config, env={"OTEL_BSP_SCHEDULE_DELAY": "600000"})
    await running.chat("sk-private-0123456789", messages=[{"role": "user", "content": "private words"}])
    await eventually(lambda: "request_id" in running.log.read_text())
    await running.close()
    log = running.log.read_text()
    (line,) = [json.loads(line) for line in log.splitlines() if line.startswith("{")]
    assert (line["key"], line["status"], line["backend"]) == ("team", 400, "b")
    assert line["trace_id"] == (await collector.next_span()).proto.trace_id.hex()
    assert "private" not in log
