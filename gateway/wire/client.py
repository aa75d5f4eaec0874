"""The HTTP/1.1 client for backends. aiohttp's `ClientSession` would be most of a request's CPU cost.

`PooledClient` keeps idle connections by server. `connector.py` opens a new one, directly or through a
proxy, and `connection.py` sends a request on it and parses the answer.

A server may close an idle connection just as it is reused. The request is then sent once more, on a new
connection. Every other retry is the caller's decision.
"""

import asyncio
from functools import lru_cache, partial
from time import monotonic
from urllib.request import getproxies_environment

from gateway.core.errors import invalid_request
from gateway.wire.connection import Connection, StaleConnection
from gateway.wire.connector import Connector
from gateway.wire.http import HttpClient, HttpRequest, HttpResponse, Server
from gateway.wire.proxy import Proxy, destination, find_proxy

# Compression would cost CPU and delay events. An answer that is compressed anyway is still read.
DEFAULT_HEADERS = {"accept-encoding": "identity", "user-agent": "token-gateway"}
MAX_IDLE_CONNECTIONS = 512
"""For each server. Busy connections are bounded by the keys' limits instead."""
MAX_IDLE_SECONDS = 30.0


def create_client() -> HttpClient:
    """A client that follows `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`."""
    return PooledClient(getproxies_environment())


class PooledClient:
    def __init__(self, proxies: dict[str, str]) -> None:
        self._proxy_for = lru_cache(1024)(partial(find_proxy, proxies))
        self._connector = Connector()
        self._idle: dict[Server, dict[Connection, float]] = {}
        """Each idle connection, with the time at which it became idle."""
        self._expiry: asyncio.TimerHandle | None = None
        self._closed = False

    async def send(self, request: HttpRequest) -> HttpResponse:
        server = request.server
        proxy = self._proxy_for(server)
        head = _encode_head(request, proxy)
        if idle := self._idle.get(server):
            connection, _ = idle.popitem()
            try:
                return await connection.send(request, head)
            except StaleConnection:
                pass
        transport = await self._connector.connect(server, proxy, request.timeouts.connect)
        return await Connection(transport, server, self).send(request, head)

    async def close(self) -> None:
        self._closed = True
        self._close_idle(older_than=0)

    def add_idle(self, connection: Connection) -> None:
        idle = self._idle.setdefault(connection.server, {})
        if self._closed or len(idle) >= MAX_IDLE_CONNECTIONS:
            connection.abort()
            return
        idle[connection] = monotonic()
        if self._expiry is None:
            self._expiry = asyncio.get_running_loop().call_later(MAX_IDLE_SECONDS, self._close_idle)

    def discard(self, connection: Connection) -> None:
        self._idle.get(connection.server, {}).pop(connection, None)

    def _close_idle(self, older_than: float = MAX_IDLE_SECONDS) -> None:
        if self._expiry is not None:
            self._expiry.cancel()
        now = monotonic()
        for idle in self._idle.values():
            for connection in [each for each, since in idle.items() if now - since >= older_than]:
                connection.abort()
        self._idle = {server: idle for server, idle in self._idle.items() if idle}
        loop = asyncio.get_running_loop()
        self._expiry = loop.call_later(MAX_IDLE_SECONDS, self._close_idle) if self._idle else None


def _encode_head(request: HttpRequest, proxy: Proxy | None) -> bytes:
    server, target = request.server, request.path
    headers = {"host": server.authority, **DEFAULT_HEADERS, **request.headers}
    if proxy is not None and server.scheme == "http":  # HTTPS goes through a tunnel, and needs no change.
        target = f"http://{destination(server).removesuffix(':80')}{target}"
        headers |= proxy.headers
    if request.method != "GET":
        headers["content-length"] = str(sum(map(len, request.body)))
    lines = [f"{request.method} {target} HTTP/1.1", *map(": ".join, headers.items())]
    if not "".join(lines).isprintable() or " " in target:
        raise invalid_request("A header or path for the backend holds a character that HTTP forbids.")
    return ("\r\n".join(lines) + "\r\n\r\n").encode()
