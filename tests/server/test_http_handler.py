"""Requests that match no route, or that are refused before their body is read."""

import asyncio
import json

import pytest

from tests.support.gateway import one_backend


@pytest.fixture
async def running(backend, gateway):
    return await gateway(one_backend((await backend()).url, keys={"k": {"key": "k-secret"}}))


@pytest.mark.parametrize(
    ("line", "status", "allow"),
    [
        ("GET /", 404, None),
        ("GET /v1/nothing?key=k-secret", 404, None),
        ("GET /a%0Ab", 404, None),
        ("OPTIONS *", 404, None),
        ("GET /v1/chat/completions", 405, "POST"),
        ("POST /tokenizer_info", 405, "GET"),
        ("POST /health", 405, "GET"),
        ("DELETE /v1/models/org/name", 405, "GET"),
        ("POST /v1/chat/completions", 401, None),
    ],
)
async def test_a_refusal_is_json_and_invites_no_body(running, line, status, allow):
    reader, writer = await asyncio.open_connection("127.0.0.1", running.url.rpartition(":")[2])
    expect = "" if "*" in line else "Expect: 100-continue\r\n"
    writer.write(f"{line} HTTP/1.1\r\nHost: localhost\r\n{expect}Content-Length: 9\r\n\r\n".encode())
    head = (await reader.readuntil(b"\r\n\r\n")).decode().splitlines()
    headers = {name.lower(): value for name, _, value in (each.partition(": ") for each in head[1:])}
    error = json.loads(await reader.readexactly(int(headers["content-length"])))["error"]
    writer.close()
    assert (int(head[0].split()[1]), headers.get("allow")) == (status, allow)
    assert headers["x-request-id"]
    assert "k-secret" not in error["message"]


async def test_an_unknown_route_under_messages_is_refused_in_anthropics_format(running):
    answer = await running.post("/v1/messages/batches", {})
    assert (answer.json["type"], answer.error["type"]) == ("error", "not_found_error")


async def test_head_is_answered_like_get(running):
    assert (await running.request("HEAD", "/health")).status == 200
