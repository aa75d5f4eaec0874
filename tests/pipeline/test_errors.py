"""Whatever a client or a backend gets wrong, the client hears it clearly, in its own dialect."""

import asyncio
import gzip
import json

import anthropic
import openai
import pytest

from gateway.wire import http
from tests.support.backend import free_port
from tests.support.gateway import one_backend
from tests.support.openai_backend import HI, completion, fails, says

CHAT = "/v1/chat/completions"
ONCE = {"attempts": 1}


@pytest.mark.parametrize(
    ("body", "param", "cause"),
    [
        (b"", None, "empty"),
        (b'{"messages": [', None, "not valid JSON"),
        (b"[1]", None, "JSON object"),
        (b'{"messages": [], "a": "\xff"}', None, "UTF-8"),
        ('{"messages": []}'.encode("utf-16-le"), None, "UTF-16"),
        (b'{"messages": ' + b"[" * 300 + b"]" * 300 + b"}", None, "nested too deeply"),
        (b'{"messages": ' + b"[" * 200_000, None, "nested too deeply"),
        (b'{"messages": [' + b"[]," * 1_000_000 + b"[]]}", None, "objects, arrays and fields"),
        ({"messages": [{"role": "user", "content": "\ud83d"}]}, None, "surrogate"),
        ({"model": "m"}, "messages", "required"),
        ({"messages": "Hi"}, "messages", "list"),
        ({"messages": HI, "model": 5}, "model", "string"),
        ({"messages": HI, "stream": "yes"}, "stream", "true or false"),
        ({"messages": HI, "max_tokens": "5"}, "max_tokens", "integer"),
        ({"messages": HI, "n": 0}, "n", "at least 1"),
        ({"messages": HI, "Model": "other"}, "Model", "spelled"),
        ({"messages": HI, "max_toKens": 9}, "max_toKens", "spelled"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_a_bad_body_is_a_400_that_names_the_cause(backend, gateway, body, param, cause):
    fake = await backend(says())
    running = await gateway(one_backend(fake.url))
    answer = await running.post(CHAT, body)
    assert (answer.status, answer.error["code"], answer.error["param"]) == (400, "invalid_request", param)
    assert cause in answer.error["message"]
    assert fake.requests == []
    assert (await running.chat()).status == 200


async def test_a_repeated_model_reaches_the_backend_once(backend, gateway):
    fake = await backend(says())
    running = await gateway(one_backend(fake.url))
    await running.post(CHAT, b'{"model":"forbidden","messages":[],"mod\\u0065l":"m"}')
    assert fake.requests[0].body == b'{"model":"m","messages":[]}'


async def test_a_body_over_the_limit_is_a_413_however_it_is_sent(backend, gateway):
    running = await gateway(one_backend((await backend(says())).url, server={"max_body": "100KiB"}))
    body = json.dumps({"messages": [{"role": "user", "content": "x" * 5_000_000}]}).encode()

    async def in_chunks():
        yield body[:200_000]

    assert (await running.post(CHAT, body[:200_000])).error["code"] == "request_too_large"
    bomb = await running.post(CHAT, gzip.compress(body), headers={"content-encoding": "gzip"})
    assert (bomb.status, bomb.error["code"]) == (413, "request_too_large")
    async with running.session.post(CHAT, data=in_chunks()) as response:
        assert response.status == 413


@pytest.mark.parametrize(("encoding", "status"), [("gzip", 400), ("br", 415)])
async def test_a_body_that_cannot_be_inflated_is_refused(backend, gateway, encoding, status):
    running = await gateway(one_backend((await backend(says())).url))
    answer = await running.chat(headers={"content-encoding": encoding})
    assert answer.status == status
    assert encoding in answer.error["message"]


async def test_an_upload_is_invited_and_then_may_not_stall(backend, gateway):
    running = await gateway(one_backend((await backend(says())).url, server={"upload_timeout": 0.2}))
    reader, writer = await asyncio.open_connection("127.0.0.1", running.url.rpartition(":")[2])
    head = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\nContent-Length: 99\r\n\r\n"
    writer.write(head.encode())
    assert await reader.readuntil(b"\r\n\r\n") == b"HTTP/1.1 100 Continue\r\n\r\n"
    writer.write(b'{"mess')
    assert (await reader.readuntil(b"}}")).startswith(b"HTTP/1.1 408")
    writer.close()


@pytest.mark.parametrize(
    ("status", "body", "content_type", "message"),
    [
        (503, "Model is loading", None, "Model is loading"),
        (400, {"error": {"message": "Bad seed", "code": 400}}, None, "Bad seed"),
        (400, {"object": "error", "message": "Flat", "code": 400}, "text/plain", "Flat"),
        (404, {"detail": "Not Found"}, "application/json", "Not Found"),
        (403, {"error": "No entry"}, "application/json", "No entry"),
        (502, "<html><head><title>x</title></head><h1>Bad &amp; gone</h1></html>", "text/html", "Bad & gone"),
        (500, "", None, "The backend answered 500 Internal Server Error with no message."),
        (500, b"\xff\xfe", "application/json", "\ufffd\ufffd"),
        (429, [{"error": {"message": "Slow down"}}], "application/json", "Slow down"),
    ],
)
async def test_a_backends_error_keeps_status_message_and_retry_after(
    backend, gateway, status, body, content_type, message
):
    fake = await backend(lambda exchange: exchange.reply(body, status, {"retry-after": 0}, content_type))
    running = await gateway(one_backend(fake.url, model=ONCE))
    for stream in (False, True):
        with pytest.raises(openai.APIStatusError) as raised:
            await running.openai().chat.completions.create(model="m", messages=HI, stream=stream)
        assert (raised.value.status_code, raised.value.response.headers["retry-after"]) == (status, "0")
        assert raised.value.body == {
            "message": message,
            "type": raised.value.type,
            "param": None,
            "code": None,
        }
    with pytest.raises(anthropic.APIStatusError) as raised:
        await running.anthropic().messages.create(model="m", messages=HI, max_tokens=5)
    assert (raised.value.status_code, raised.value.body["error"]["message"]) == (status, message)


@pytest.mark.parametrize(
    "handler",
    [
        b"<html>Sign in</html>",
        b"[]",
        lambda exchange: exchange.reply(b"", 307, {"location": "http://127.0.0.1:1/"}),
        lambda exchange: exchange.stream([b"x" * 2**16] * 100, "application/json"),
    ],
    ids=["html", "not-an-object", "redirect", "endless"],
)
async def test_an_unreadable_answer_is_a_502(backend, gateway, handler, monkeypatch):
    monkeypatch.setattr(http.HttpResponse.read, "__defaults__", (2**20,))
    running = await gateway(one_backend((await backend(handler)).url, model=ONCE))
    for stream in (False, True):
        answer = await running.chat(stream=stream)
        assert (answer.status, answer.error["code"]) == (502, "bad_backend_response")


async def test_a_backend_that_is_down_stops_nothing_and_is_used_once_it_is_up(backend, gateway):
    port = free_port()
    running = await gateway(one_backend(f"http://127.0.0.1:{port}"))
    answer = await running.chat()
    assert (answer.status, answer.error["code"]) == (502, "backend_unreachable")
    assert str(port) not in answer.error["message"]
    await backend(completion(), port=port)
    assert (await running.chat()).status == 200


async def test_secrets_are_removed_from_a_backends_error(backend, gateway):
    fake = await backend(fails(403, "sk-backend-secret and header-secret-1 may not search"))
    settings = {"api_key": "sk-backend-secret", "headers": {"x-a": "Bearer header-secret-1", "x-b": "search"}}
    answer = await (await gateway(one_backend(fake.url, backend=settings))).chat()
    assert answer.error["message"] == "[redacted] and [redacted] may not search"


async def test_a_refused_backend_key_is_not_the_clients_401(backend, gateway):
    fake = await backend(fails(401, "Incorrect API key: sk-ab***yz"))
    answer = await (await gateway(one_backend(fake.url))).chat()
    assert (answer.status, answer.error["code"], len(fake.requests)) == (502, "backend_auth_failed", 1)
    assert "sk-ab" not in answer.error["message"]


async def test_malformed_http_is_a_json_error_that_quotes_nothing(backend, gateway, caplog):
    answer = await (await gateway(one_backend((await backend()).url))).chat(key="secret" * 5000)
    assert (answer.status, answer.error["code"]) == (400, "invalid_request")
    assert "secret" not in answer.error["message"] + caplog.text


async def test_unknown_routes_and_methods_are_json_errors(backend, gateway):
    running = await gateway(one_backend((await backend()).url))
    wrong = await running.get(CHAT)
    assert (wrong.status, wrong.headers["allow"]) == (405, "POST")
    missing = await running.get("/v1/messages/batches", headers={"x-request-id": "not sane\t"})
    assert (missing.json["type"], missing.error["type"]) == ("error", "not_found_error")
    assert len(missing.headers["x-request-id"]) == 32
