import asyncio
import gzip
import random

import pytest

from tests.support.backend import free_port
from tests.support.http_client import OK, failure, fetch, post


def raw(*pieces, close=False):
    async def handler(exchange):
        for piece in pieces:
            await exchange.write(piece)
            await asyncio.sleep(0.001)
        if close:
            exchange.writer.close()

    return handler


ZIPPED = gzip.compress(b"hello")
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n2;x=y\r\nhe\r\n3\r\nllo\r\n0\r\nX-Trailer: 1\r\n\r\n"


@pytest.mark.parametrize(
    "handler",
    [
        raw(OK + b"Content-Length: 5\r\n\r\nhello"),
        raw(CHUNKED),
        raw(*(bytes([byte]) for byte in CHUNKED)),
        raw(OK + b"\r\nhel", b"lo", close=True),
        raw(b"HTTP/1.0 200 OK\r\n\r\nhello", close=True),
        raw(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: x\r\n\r\n", CHUNKED),
        raw(
            OK + b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n" % len(ZIPPED), ZIPPED[:9], ZIPPED[9:]
        ),
    ],
    ids=["length", "chunked", "bytewise", "close-delimited", "http-1.0", "1xx", "gzip"],
)
async def test_reads_every_framing_twice(client, backend, handler):
    fake = await backend(handler)
    assert [await fetch(client, post(fake.port)) for _ in range(2)] == [b"hello", b"hello"]


@pytest.mark.parametrize(
    "handler",
    [
        raw(OK + b"Content-Length: 9\r\n\r\nhello", close=True),
        raw(OK + b"Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n", close=True),
        raw(OK + b"Content-Encoding: gzip\r\n\r\n" + ZIPPED[:-9], close=True),
        raw(OK + b"Content-Encoding: gzip\r\nContent-Length: 5\r\n\r\nhello"),
        raw(b"SSH-2.0-OpenSSH\r\n\r\n"),
        raw(OK + b"X-Long: " + b"a" * 300_000),
    ],
    ids=["short", "no-last-chunk", "short-gzip", "not-gzip", "not-http", "endless-header"],
)
async def test_a_broken_answer_is_an_error(client, backend, handler):
    fake = await backend(handler)
    assert (await failure(client, post(fake.port))).code == "bad_backend_response"


async def test_sends_the_path_as_given_and_reuses_the_connection(client, backend):
    fake = await backend({})
    for _ in range(3):
        await fetch(client, post(fake.port, {"x-team": "search"}, path="/a%3Ab%2Fc?d=%20"))
    assert {(seen.target, seen.headers["x-team"], seen.body) for seen in fake.requests} == {
        ("/a%3Ab%2Fc?d=%20", "search", b"{}")
    }
    assert len({seen.port for seen in fake.requests}) == 1


async def test_a_large_body_arrives_whole_and_its_connection_is_reused(client, backend):
    fake = await backend({})
    pieces = [random.Random(size).randbytes(size) for size in (1, 9 * 2**20 + 1, 0, 2**20)]
    for _ in range(2):
        request = post(fake.port)
        request.body = pieces
        await fetch(client, request)
    assert [each.body == b"".join(pieces) for each in fake.requests] == [True, True]
    assert fake.requests[0].port == fake.requests[1].port


async def test_a_socket_closed_as_it_is_reused_is_replaced(client, backend):
    async def answers_once_per_socket(exchange):
        if sum(seen.port == exchange.port for seen in fake.requests) > 1:
            exchange.writer.close()
        else:
            await exchange.reply(b"hello")

    fake = await backend(answers_once_per_socket)
    assert [await fetch(client, post(fake.port)) for _ in range(3)] == [b"hello"] * 3


async def test_a_fresh_socket_that_closes_is_not_retried(client, backend):
    fake = await backend(lambda exchange: exchange.writer.close())
    assert (await failure(client, post(fake.port))).code == "backend_unreachable"
    assert len(fake.requests) == 1


async def test_bytes_after_an_answer_never_reach_the_next_request(client, backend):
    answer = OK + b"Content-Length: 2\r\n\r\n"
    fake = await backend(raw(answer + b"ok" + answer + b"no"))
    assert [await fetch(client, post(fake.port)) for _ in range(2)] == [b"ok", b"ok"]


async def test_a_refused_connection_names_the_cause(client):
    error = await failure(client, post(free_port()))
    assert (error.code, error.fault) == ("backend_unreachable", "connect")
    assert "refused" in error.message


@pytest.mark.parametrize("headers", [{"x-a": "1\r\nx-b: 2"}, {"x-a\nx-b": "2"}])
async def test_headers_cannot_be_injected(client, backend, headers):
    fake = await backend({})
    assert (await failure(client, post(fake.port, headers))).status == 400
    assert fake.requests == []


@pytest.mark.parametrize(
    ("sent", "phase"),
    [(b"", "first_byte"), (OK + b"Content-Length: 5\r\n\r\n", "first_byte"), (CHUNKED[:60], "idle")],
)
async def test_silence_times_out_and_closes_the_socket(client, backend, sent, phase):
    closed = asyncio.Event()

    async def stalls(exchange):
        await exchange.write(sent)
        await exchange.until_closed()
        closed.set()

    fake = await backend(stalls)
    error = await failure(client, post(fake.port, **{phase: 0.3}))
    assert error.status == 504
    assert f"timeouts.{phase}" in error.message
    await closed.wait()


@pytest.mark.parametrize("sent", [b"", CHUNKED[:60]], ids=["before-headers", "mid-body"])
async def test_cancelling_closes_the_socket(client, backend, sent):
    waiting, closed = asyncio.Event(), asyncio.Event()

    async def stalls(exchange):
        await exchange.write(sent)
        await asyncio.sleep(0.05)
        waiting.set()
        await exchange.until_closed()
        closed.set()

    fetching = asyncio.create_task(fetch(client, post((await backend(stalls)).port)))
    await waiting.wait()
    fetching.cancel()
    await closed.wait()
    assert fetching.cancelled()


async def test_pausing_stops_the_backend_and_its_idle_clock(client, backend):
    total = 64 * 2**20
    fake = await backend(lambda exchange: exchange.stream([b"x" * 2**20] * 64))
    response = await client.send(post(fake.port, idle=1))
    sizes, ended = [], asyncio.Future()
    response.pipe(lambda data: sizes.append(len(data)), ended.set_result)
    response.pause()
    await asyncio.sleep(1.2)
    assert fake.requests[0].sent < total / 2
    response.resume()
    assert await ended is None
    assert sum(sizes) == total


@pytest.mark.parametrize("encode", [bytes, gzip.compress])
async def test_an_answer_is_bounded_after_decompression(client, backend, encode):
    headers = {"content-encoding": "gzip"} if encode is gzip.compress else {}
    fake = await backend(lambda exchange: exchange.reply(encode(b"0" * 4_000_000), headers=headers))
    assert len(await fetch(client, post(fake.port))) == 4_000_000
    assert "larger than" in (await failure(client, post(fake.port), limit=1_000_000)).message
