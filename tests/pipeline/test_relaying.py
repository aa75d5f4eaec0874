"""Requests and answers pass as they came, whatever their size or pace."""

import asyncio
import gzip
import json

import openai
import pytest

from tests.support.backend import sse
from tests.support.gateway import eventually, one_backend
from tests.support.openai_backend import DONE, HI, chunk, chunks, completion, says, usage, usage_chunk

TOKENS = "gen_ai_client_token_usage_sum"


def text_of(answer):
    choices = [event["choices"][0] for event in answer.events[:-1] if event["choices"]]
    return "".join(choice["delta"].get("content") or "" for choice in choices)


async def test_the_official_client_chats_plain_and_streamed(backend, gateway):
    running = await gateway(one_backend((await backend(says("Hello there"))).url))
    client = running.openai()
    answer = await client.chat.completions.create(model="m", messages=HI)
    assert (answer.choices[0].message.content, answer.model) == ("Hello there", "served-model")
    stream = await client.chat.completions.create(model="m", messages=HI, stream=True)
    assert "".join([each.choices[0].delta.content or "" async for each in stream]) == "Hello there"
    assert await running.metric(TOKENS, gen_ai_token_type="input", backend="b") == 18


async def test_only_the_model_changes_on_the_way(backend, gateway):
    reply = b'{"z":1.0, "model":"theirs","big":18446744073709551616,"choices":[],"a":null}'
    fake = await backend(reply)
    running = await gateway(one_backend(fake.url, model={"targets": [{"backend": "b", "model": "renamed"}]}))
    body = (
        b'{"top_k":5,"model":"m","messages":[{"role":"user","content":"\\u00e9"}],"stop":null,'
        b'"seed":18446744073709551615,"temperature":1.0,"chat_template_kwargs":{"b":false,"a":1e2}}'
    )
    answer = await running.post("/v1/chat/completions", body)
    assert fake.requests[0].body == body.replace(b'"m"', b'"renamed"')
    assert answer.body == reply


async def test_only_listed_headers_pass_in_either_direction(backend, gateway):
    theirs = {"set-cookie": "a=b", "x-internal": "1", "x-request-id": "theirs"}
    fake = await backend(lambda exchange: exchange.reply(completion(), headers=theirs))
    settings = {"api_key": "backend-key", "headers": {"X-Team": "search"}}
    running = await gateway(one_backend(fake.url, backend=settings, keys={"k": {"key": "client-key"}}))
    trace = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    sent = {"traceparent": trace, "x-request-id": "mine-1", "openai-beta": "x", "cookie": "c", "x-other": "1"}
    await running.chat(key="client-key")
    answer = await running.chat(headers={"x-api-key": "client-key", **sent})

    seen = fake.requests[1].headers
    assert (seen["authorization"], seen["x-team"]) == ("Bearer backend-key", "search")
    assert (seen["traceparent"], seen["x-request-id"], seen["openai-beta"]) == (trace, "mine-1", "x")
    assert not {"cookie", "x-other", "x-api-key"} & {name.lower() for name in seen}
    assert (answer.headers["x-request-id"], answer.headers["x-gateway-backend-request-id"]) == (
        "mine-1",
        "theirs",
    )
    assert (answer.headers["x-gateway-backend"], answer.headers["x-gateway-attempts"]) == ("b", "1")
    assert not {"set-cookie", "x-internal"} & {name.lower() for name in answer.headers}


async def test_a_24_mb_conversation_is_served(backend, gateway):
    fake = await backend(completion())
    messages = [{"role": "user", "content": "word " * 20_000}] * 240
    assert (await (await gateway(one_backend(fake.url))).chat(messages=messages)).status == 200
    assert fake.requests[0].json["messages"] == messages


async def test_a_compressed_body_is_relayed_inflated(backend, gateway):
    fake = await backend(completion())
    body = json.dumps({"model": "m", "messages": HI}).encode()
    running = await gateway(one_backend(fake.url))
    await running.post("/v1/chat/completions", gzip.compress(body), headers={"content-encoding": "gzip"})
    assert (fake.requests[0].body, fake.requests[0].headers.get("content-encoding")) == (body, None)


async def test_101_slow_requests_are_all_under_way_at_once(backend, gateway):
    everyone = asyncio.Barrier(101)

    async def waits_for_all(exchange):
        await everyone.wait()
        await exchange.reply(completion())

    running = await gateway(one_backend((await backend(waits_for_all)).url))
    assert {answer.status for answer in await asyncio.gather(*(running.chat() for _ in range(101)))} == {200}


async def test_a_flowing_stream_outlasts_every_timeout(backend, gateway):
    async def trickles(exchange):
        await exchange.start()
        for piece in chunks(["x"] * 25):
            await exchange.send(piece)
            await asyncio.sleep(0.1)
        await exchange.end()

    timeouts = {"timeouts": {"connect": 1.5, "first_byte": 1.5, "idle": 1.5}}
    running = await gateway(one_backend((await backend(trickles)).url, backend=timeouts))
    answer = await running.chat(stream=True)
    assert (text_of(answer), answer.events[-1]) == ("x" * 25, "[DONE]")


TIDY = b"".join(chunks(["é🙂", "x" * 3_000_000])).replace(b"\\u00e9", "é".encode())
UNTIDY = {
    "split-inside-a-character": [TIDY[: TIDY.index(b"\xc3") + 1], TIDY[TIDY.index(b"\xc3") + 1 :]],
    "crlf": [TIDY.replace(b"\n", b"\r\n")],
    "cr": [TIDY.replace(b"\n", b"\r")],
    "no-space": [TIDY.replace(b"data: ", b"data:")],
    "no-done": [TIDY.removesuffix(DONE)],
}


@pytest.mark.parametrize("form", UNTIDY)
async def test_an_untidy_stream_gives_the_same_text_and_usage(backend, gateway, form):
    running = await gateway(one_backend((await backend(lambda seen: seen.stream(UNTIDY[form]))).url))
    answer = await running.chat(stream=True)
    assert (text_of(answer), answer.events[-1]) == ("é🙂" + "x" * 3_000_000, "[DONE]")
    assert await running.metric(TOKENS, gen_ai_token_type="output") == 2


@pytest.mark.parametrize("newline", [b"\n", b"\r", b"\r\n"])
async def test_each_event_is_forwarded_before_the_next_exists(backend, gateway, newline):
    received = asyncio.Queue()

    async def waits_for_the_client(exchange):
        await exchange.start()
        for word in ("one", "two"):
            await exchange.send(chunk(content=word).replace(b"\n", newline))
            await received.get()
        await exchange.send(chunk("stop") + DONE)

    client = (await gateway(one_backend((await backend(waits_for_the_client)).url))).openai()
    words = []
    async for each in await client.chat.completions.create(model="m", messages=HI, stream=True):
        words.append(each.choices[0].delta.content)
        received.put_nowait(None)
    assert words == ["one", "two", None]


@pytest.mark.parametrize("options", [None, {"include_usage": False}, {"include_usage": True}])
async def test_usage_is_always_recorded_and_shown_only_when_asked(backend, gateway, options):
    fake = await backend(says(used=usage(7, 3)))
    running = await gateway(one_backend(fake.url))
    answer = await running.chat(stream=True, stream_options=options)
    assert fake.requests[0].json["stream_options"] == {"include_usage": True}
    assert (usage_chunk(usage(7, 3)) in answer.body) == (options == {"include_usage": True})
    assert await running.metric(TOKENS, gen_ai_token_type="output") == 3


@pytest.mark.parametrize("ending", ["reset", "clean", "error-event", "garbage"])
async def test_a_broken_stream_ends_with_an_error_event(backend, gateway, ending):
    async def breaks(exchange):
        await exchange.start()
        await exchange.send(chunk(content="Hel"))
        await asyncio.sleep(0.05)
        if ending == "reset":
            return exchange.reset()
        await exchange.send(
            {"error-event": sse({"error": {"message": "OOM"}}) + DONE, "garbage": sse("{x")}.get(ending, b"")
        )
        return await exchange.end()

    fake = await backend(breaks)
    running = await gateway(one_backend(fake.url))
    answer = await running.chat(stream=True)
    assert [list(event) == ["error"] for event in answer.events] == [False, True]
    assert len(fake.requests) == 1
    assert (
        await running.metric("gateway_requests_total", status="500" if ending == "error-event" else "502")
        == 1
    )
    with pytest.raises(openai.APIError):
        async for _ in await running.openai().chat.completions.create(model="m", messages=HI, stream=True):
            pass


@pytest.mark.parametrize(("stream", "sent"), [(False, None), (True, None), (True, chunk(content="Hel"))])
async def test_a_client_that_leaves_closes_the_backend_and_starts_no_fallback(backend, gateway, stream, sent):
    waiting, closed = asyncio.Event(), asyncio.Event()

    async def hangs(exchange):
        if sent:
            await exchange.start()
            await exchange.send(sent)
            await asyncio.sleep(0.1)
        waiting.set()
        await exchange.until_closed()
        closed.set()

    fallback = await backend(says())
    config = one_backend(
        (await backend(hangs)).url, model={"targets": ["b", {"backend": "c", "priority": 1}]}
    )
    config["backends"]["c"] = {"type": "openai", "url": fallback.url}
    running = await gateway(config)
    asking = asyncio.create_task(running.chat(stream=stream))
    await waiting.wait()
    asking.cancel()
    await closed.wait()
    await eventually(lambda: running.metric("gateway_requests_total", status="499"))
    assert await running.metric("gateway_requests_in_flight") == 0
    assert await running.metric(TOKENS, gen_ai_token_type="output") == (1 if sent else 0)
    assert fallback.requests == []


@pytest.mark.parametrize(
    ("sent", "message"),
    [
        (DONE, "without an answer"),
        (sse({"object": "error", "message": "Flat"}) + DONE, "Flat"),
        (b'error: {"code":500,"message":"In a field"}\n\n' + DONE, "In a field"),
    ],
)
async def test_done_does_not_make_a_failed_stream_a_success(backend, gateway, sent, message):
    fake = await backend(lambda exchange: exchange.stream([sent]))
    answer = await (await gateway(one_backend(fake.url, model={"attempts": 1}))).chat(stream=True)
    assert answer.status >= 500
    assert message in answer.error["message"]


@pytest.mark.parametrize("odd", [b"-Infinity", b'"\\ud83d"', b'"\xf0\x9f"'])
async def test_json_that_only_python_would_write_is_still_relayed(backend, gateway, odd):
    plain = json.dumps(completion("ODD")).encode().replace(b'"ODD"', odd)
    streamed = b"".join(chunks(["x"])).replace(b'"content": "x"', b'"content": "x", "odd": ' + odd)
    fake = await backend(lambda seen: seen.stream([streamed]) if seen.json["stream"] else seen.reply(plain))
    running = await gateway(one_backend(fake.url))
    assert (await running.chat(stream=False)).body == plain
    assert (await running.chat(stream=True, stream_options={"include_usage": True})).body == streamed
    assert await running.metric(TOKENS, gen_ai_token_type="input") == 18


async def test_half_a_surrogate_pair_in_an_answer_reaches_no_error_or_label(backend, gateway):
    answers = [completion() | {"model": "a\ud83d"}, {"error": {"message": "Bad \ud83d", "code": 400}}]
    fake = await backend(lambda seen: seen.reply(json.dumps(answers.pop(0)).encode()))
    running = await gateway(one_backend(fake.url))
    assert (await running.chat()).status == 200
    failed = await running.chat()
    assert (failed.status, failed.error["message"]) == (400, "Bad ?")
    assert await running.metric(TOKENS, gen_ai_token_type="input") == 9


async def test_a_slow_reader_pauses_the_backend(backend, gateway):
    event = chunk(content="x" * 100_000)
    fake = await backend(lambda exchange: exchange.stream([event] * 1000 + [chunk("stop"), DONE]))
    running = await gateway(one_backend(fake.url))
    body = {"model": "m", "messages": HI, "stream": True}
    async with running.session.post("/v1/chat/completions", json=body) as response:
        sent = -1
        for _ in range(100):
            if sent == (sent := fake.requests[0].sent):
                break
            await asyncio.sleep(0.3)
        assert sent < len(event) * 400
        assert sum([len(data) async for data in response.content.iter_any()]) > len(event) * 1000


async def test_a_quiet_stream_gets_heartbeats_but_only_after_the_backends_200(backend, gateway):
    heard = asyncio.Event()

    async def thinks(exchange):
        if len(fake.requests) == 1:
            await asyncio.sleep(0.3)
            return await exchange.reply({"error": {"message": "no"}}, 400)
        await exchange.start()
        await heard.wait()
        return await exchange.send(b"".join(chunks()))

    fake = await backend(thinks)
    running = await gateway(one_backend(fake.url, server={"heartbeat": 0.05}))
    assert (await running.chat(stream=True)).status == 400
    body = {"model": "m", "messages": HI, "stream": True}
    async with running.session.post("/v1/chat/completions", json=body) as response:
        assert [(await response.content.readuntil(b"\n\n"))[:1] for _ in range(2)] == [b":", b":"]
        heard.set()
        assert (await response.read()).endswith(DONE)


async def test_a_stale_pooled_socket_costs_no_attempt(backend, gateway):
    async def answers_once_per_socket(exchange):
        if sum(seen.port == exchange.port for seen in fake.requests) > 1:
            return exchange.writer.close()
        return await exchange.reply(completion())

    fake = await backend(answers_once_per_socket)
    running = await gateway(one_backend(fake.url, model={"attempts": 1}))
    answers = [await running.chat() for _ in range(6)]
    assert {(answer.status, answer.headers["x-gateway-attempts"]) for answer in answers} == {(200, "1")}
    assert len(fake.requests) > 6
    assert await running.metric("gateway_backend_up") == 1


async def test_an_http_1_0_client_gets_an_unchunked_stream(backend, gateway):
    running = await gateway(one_backend((await backend(says())).url))
    reader, writer = await asyncio.open_connection("127.0.0.1", running.url.rpartition(":")[2])
    body = json.dumps({"messages": HI, "stream": True}).encode()
    writer.write(b"POST /v1/chat/completions HTTP/1.0\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
    assert (await reader.read()).partition(b"\r\n\r\n")[2] == b"".join(chunks()).replace(usage_chunk(), b"")
    writer.close()


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/messages"])
async def test_a_plain_error_in_place_of_a_stream_keeps_its_message(backend, gateway, path):
    fake = await backend(json.dumps({"error": {"message": "boom", "code": 400}}, indent=2))
    running = await gateway(one_backend(fake.url))
    answer = await running.post(path, {"messages": HI, "max_tokens": 5, "stream": True})
    assert (answer.status, answer.error["message"]) == (400, "boom")


@pytest.mark.parametrize(("finished", "is_whole"), [(1, False), (2, True)])
async def test_a_stream_without_done_is_whole_only_with_every_choice(backend, gateway, finished, is_whole):
    choices = [{"index": n, "delta": {"content": "a"}, "finish_reason": "stop"} for n in range(finished)]
    fake = await backend(lambda exchange: exchange.stream([sse({"choices": [it]}) for it in choices]))
    last = (await (await gateway(one_backend(fake.url))).chat(stream=True, n=2)).events[-1]
    assert last == "[DONE]" if is_whole else last["error"]["code"] == "bad_backend_response"
