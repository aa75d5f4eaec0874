import asyncio
import socket
from base64 import b64encode

import pytest
import uvloop

from gateway.wire.client import PooledClient, create_client
from gateway.wire.connector import Connector
from gateway.wire.http import Server
from gateway.wire.proxy import find_proxy
from tests.support.backend import FakeBackend, free_port
from tests.support.gateway import eventually
from tests.support.http_client import OK, failure, fetch, post


def tunnel_to(fake):
    """A proxy's routes, which answer CONNECT for this backend."""

    async def tunnel(exchange):
        reader, writer = await asyncio.open_connection("127.0.0.1", fake.port)
        await exchange.write(OK + b"\r\n")

        async def copy(source, sink):
            while data := await source.read(65536):
                sink.write(data)
            sink.close()

        await asyncio.gather(copy(reader, exchange.writer), copy(exchange.reader, writer))

    return {f"localhost:{fake.port}": tunnel}


@pytest.fixture
def client_of(cleanup):
    def create(proxy_url):
        client = PooledClient({"all": proxy_url})
        cleanup.push_async_callback(client.close)
        return client

    return create


async def test_proxy_variables_are_followed(backend, authority, monkeypatch, cleanup):
    secure, direct = await backend(b"secure", ssl=authority[0]), await backend(b"direct")
    proxy = await backend(b"proxied", routes=tunnel_to(secure))
    for name, value in {"http_proxy": proxy.url, "https_proxy": proxy.url, "no_proxy": "127.0.0.1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("SSL_CERT_FILE", authority[1])
    client = create_client()
    cleanup.push_async_callback(client.close)

    assert await fetch(client, post(direct.port)) == b"direct"
    assert await fetch(client, post(direct.port, host="localhost")) == b"proxied"
    assert await fetch(client, post(secure.port, scheme="https", host="localhost")) == b"secure"
    await eventually(lambda: [seen.method for seen in proxy.lookups] == ["CONNECT"])


# The gateway runs on uvloop and the library on asyncio, and each has its own TLS.
@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_tunnel_is_reused_and_only_the_proxy_sees_its_password(run, scheme, authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", authority[1])
    body = b"x" * 2**20

    async def main():
        secure = await FakeBackend(body).start(ssl=authority[0])
        proxy = FakeBackend(b"proxied", tunnel_to(secure))
        await proxy.start(ssl=authority[0] if scheme == "https" else None)
        client = PooledClient({"all": f"{scheme}://me:p%40ss@localhost:{proxy.port}"})
        for _ in range(2):
            assert await fetch(client, post(secure.port, scheme="https", host="localhost")) == body
        assert await fetch(client, post(80, host="gpu.test", path="/a?b=%20")) == b"proxied"
        await client.close()
        await proxy.stop()
        await secure.stop()
        return proxy.lookups + proxy.requests, secure

    seen, secure = run(main())
    assert [each.target for each in seen] == [f"localhost:{secure.port}", "http://gpu.test/a?b=%20"]
    assert {each.headers["proxy-authorization"] for each in seen} == {
        f"Basic {b64encode(b'me:p@ss').decode()}"
    }
    assert ["proxy-authorization" in each.headers for each in secure.requests] == [False, False]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize("way", ["http", "https", "tunnel"])
def test_keepalive_starts_after_a_minute(run, way, authority, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", authority[1])

    async def main():
        fake = await FakeBackend().start(ssl=None if way == "http" else authority[0])
        proxy = await FakeBackend(routes=tunnel_to(fake)).start()
        server = Server("http" if way == "http" else "https", "localhost", fake.port)
        proxies = {"all": proxy.url} if way == "tunnel" else {}
        transport = await Connector().connect(server, find_proxy(proxies, server), 30)
        sock = transport.get_extra_info("socket")
        assert sock.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert sock.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) == 60
        transport.abort()
        await proxy.stop()
        await fake.stop()

    run(main())


@pytest.mark.parametrize("way", ["direct", "proxy", "tunnel"])
@pytest.mark.parametrize(
    "drop", [lambda it: it.writer.close(), lambda it: it.reset()], ids=["close", "reset"]
)
async def test_a_dropped_request_is_sent_once_more_on_a_new_connection(
    backend, client, client_of, authority, monkeypatch, way, drop
):
    all_connected = asyncio.Barrier(20)

    async def answer_together(exchange):
        await all_connected.wait()
        await exchange.reply(b"hello")

    fake = await backend(answer_together, ssl=authority[0] if way == "tunnel" else None)
    if way == "tunnel":
        monkeypatch.setenv("SSL_CERT_FILE", authority[1])
        client = client_of((await backend(routes=tunnel_to(fake))).url)
    elif way == "proxy":
        client = client_of(fake.url)
    request = post(fake.port, scheme="https" if way == "tunnel" else "http", host="localhost")
    await asyncio.gather(*(fetch(client, request) for _ in range(20)))
    warm, fake.handler = {seen.port for seen in fake.requests}, drop
    assert (await failure(client, request)).code == "backend_unreachable"
    assert [seen.port in warm for seen in fake.requests[20:]] == [True, False]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (b"HTTP/1.1 407 Who are you\r\n\r\n", "the proxy answered 407"),
        (b"SSH-2.0\r\n\r\n", "no valid answer"),
        (OK + b"a" * 300_000, "no valid answer"),
        (b"", "no valid answer"),
    ],
    ids=["refused", "not-http", "endless", "closed"],
)
async def test_a_tunnel_that_fails_names_the_proxy(backend, client_of, answer, message):
    async def refuse(exchange):
        await exchange.write(answer)
        exchange.writer.close()

    proxy = await backend(routes={"gpu.test:443": refuse})
    error = await failure(client_of(proxy.url), post(443, scheme="https", host="gpu.test"))
    assert error.fault == "connect"
    assert message in error.message


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("me:hunter2@127.0.0.1:{port}", "the connection to the proxy failed"),
        ("socks5://me:hunter2@127.0.0.1:{port}", "http:// or https://"),
        ("http://me:hunter2", "http:// or https://"),
    ],
)
async def test_an_unusable_proxy_is_named_without_its_password(client_of, url, message):
    error = await failure(client_of(url.format(port=free_port())), post(80, host="gpu.test"))
    assert message in error.message
    assert "hunter2" not in error.message


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
@pytest.mark.parametrize(("scheme", "proxied"), [("http", False), ("https", False), ("https", True)])
def test_a_server_that_hangs_up_at_once_is_unreachable(run, scheme, proxied):
    class HangUp(asyncio.Protocol):
        def connection_made(self, transport):
            transport.abort()

    async def main():
        async with await asyncio.get_running_loop().create_server(HangUp, "127.0.0.1", 0) as server:
            port = server.sockets[0].getsockname()[1]
            client = PooledClient({"all": f"127.0.0.1:{port}"} if proxied else {})
            errors = await asyncio.gather(*(failure(client, post(port, scheme=scheme)) for _ in range(20)))
            assert {error.code for error in errors} == {"backend_unreachable"}

    run(main())
