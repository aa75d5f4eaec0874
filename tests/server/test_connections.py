"""More connections than the limit on open files allows."""

import asyncio
import json
import resource
import socket

import pytest

from tests.support.gateway import eventually, one_backend
from tests.support.openai_backend import HI, says
from tests.support.serving import holds_until, is_served

FILES = 256
CLOSE = {"connection": "close"}


def post(body):
    head = "POST /v1/chat/completions HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{}"
    return head.format(len(json.dumps(body)), json.dumps(body)).encode()


CHAT = post({"messages": HI})
STREAM = post({"messages": HI, "stream": True}).replace(b"Host:", b"Connection: close\r\nHost:")
SENT_BEFORE_IDLING = {
    "nothing": b"",
    "half a head": CHAT[:40],
    "a probe": b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n",
    "a refused request": b"POST /nowhere HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n",
    "a chat": CHAT,
    "half a body": CHAT[:-5],
}


@pytest.fixture
def limited(backend, gateway_process):
    async def start(handler, files=FILES, **settings):
        config = one_backend((await backend(handler)).url, **settings)
        return await gateway_process(config, limits={resource.RLIMIT_NOFILE: files})

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    return start


@pytest.fixture
def connect(cleanup):
    async def open_and_send(running, data):
        client = socket.create_connection(("127.0.0.1", running.url.rpartition(":")[2]))
        client.sendall(data)
        reader, writer = await asyncio.open_connection(sock=client)
        cleanup.callback(writer.close)
        return reader, writer

    return open_and_send


@pytest.mark.parametrize(("files", "kinds"), [(1024, ["nothing"]), (FILES, list(SENT_BEFORE_IDLING))])
async def test_idle_connections_give_way_to_requests(limited, connect, files, kinds):
    running = await limited(says(), files)
    for kind in kinds:
        idle = [await connect(running, SENT_BEFORE_IDLING[kind]) for _ in range(files + 76)]
        assert (await running.get("/health", headers=CLOSE)).status == 200, kind
        await asyncio.sleep(0.6)  # A new connection is not yet idle.
        assert {(await running.chat(headers=CLOSE)).status for _ in range(5)} == {200}, kind
        await asyncio.wait_for(idle[0][0].read(), 5)
        for _, writer in idle:
            writer.close()
    assert await running.metric("gateway_backend_up") == 1
    assert "Traceback" not in running.log.read_text()


async def test_the_oldest_idle_connection_goes_first_and_a_stream_never(limited, connect):
    released = asyncio.Event()
    running = await limited(holds_until(released))
    async with running.session.post("/v1/chat/completions", json={"messages": HI, "stream": True}) as stream:
        idle = [await connect(running, b"") for _ in range(FILES // 2)]
        assert await asyncio.wait_for(idle[0][0].read(), 10) == b""
        reader, writer = idle[FILES // 3]
        writer.write(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
        released.set()
        assert b"[DONE]" in await stream.read()


async def test_too_many_streams_are_refused_with_no_mark_on_the_backend(limited, connect):
    released = asyncio.Event()
    running = await limited(holds_until(released))
    chats = [await connect(running, STREAM) for _ in range(FILES + 50)]
    statuses = [int((await reader.readline()).split()[1]) for reader, _ in chats]
    assert set(statuses) == {200, 503} and statuses.count(200) > FILES / 4
    assert (await running.get("/health", headers=CLOSE)).status == 200
    refused = await running.post("/v1/messages", {"model": "m", "max_tokens": 1, "messages": HI})
    assert (refused.status, refused.json["type"], refused.headers["retry-after"]) == (503, "error", "1")

    released.set()
    for status, (reader, _) in zip(statuses, chats, strict=True):
        assert (b"[DONE]" if status == 200 else b'"code":"overloaded"') in await reader.read()
    assert await running.metric("gateway_backend_up") == 1
    assert (await running.chat(stream=True)).status == 200


async def test_silent_connections_do_not_displace_an_upload(limited, connect):
    running = await limited(says(), 128)
    request = post({"messages": [{"role": "user", "content": "x" * 300_000}]})
    reader, writer = await connect(running, request[:10_000])
    for _ in range(40):
        await connect(running, b"")
    for start in range(10_000, len(request), 10_000):
        writer.write(request[start : start + 10_000])
        await asyncio.sleep(0.05)
    assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"


async def test_one_key_cannot_take_every_request_slot(limited, connect):
    released = asyncio.Event()
    running = await limited(holds_until(released), 128, keys={"a": {"key": "a"}, "b": {"key": "b"}})

    async def status(secret):
        reader, _ = await connect(running, STREAM.replace(b"Host:", b"x-api-key: %b\r\nHost:" % secret))
        return int((await reader.readline()).split()[1])

    assert [await status(b"a") for _ in range(28)] == [200] * 21 + [503] * 7
    assert await status(b"b") == 200
    released.set()
    assert await eventually(lambda: is_served(running, "m", key="a", stream=True))
