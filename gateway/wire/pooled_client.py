"""A small pooled HTTP/1.1 client on httptools, since `ClientSession` would be most of a request's cost."""

from __future__ import annotations

import asyncio
from math import inf
from time import monotonic
from typing import cast

import httptools

from gateway.core.errors import GatewayError, backend_timeout, bad_backend_response
from gateway.wire.connecting import (
    FIXED_HEADERS,
    STALE_WITHIN,
    closed_early,
    illegal_header,
    tls_context,
    unreachable,
)
from gateway.wire.http import HttpRequest, HttpResponse, Server
from gateway.wire.inflate import Inflater, open_response

MAX_IDLE_CONNECTIONS = 512
"""Per server. Busy connections have no limit: that is the business of keys."""
MAX_IDLE_SECONDS = 30.0
MAX_HEAD = 2**17


class _Stale(Exception):
    """The server closed a pooled connection just as it was used again."""


class PooledClient:
    def __init__(self) -> None:
        self._idle: dict[Server, dict[_Connection, float]] = {}
        self._sweeper: asyncio.TimerHandle | None = None
        self._closed = False

    async def send(self, request: HttpRequest) -> HttpResponse:
        head = _head(request)
        if idle := self._idle.get(request.server):
            try:
                return await idle.popitem()[0].exchange(request, head)
            except _Stale:
                pass
        return await (await self._connect(request)).exchange(request, head)

    async def close(self) -> None:
        self._closed = True
        self._sweep(older_than=0)

    def keep(self, connection: _Connection) -> None:
        idle = self._idle.setdefault(connection.server, {})
        if self._closed or len(idle) >= MAX_IDLE_CONNECTIONS:
            connection.abort()
            return
        idle[connection] = monotonic()
        if self._sweeper is None:
            self._sweeper = connection.loop.call_later(MAX_IDLE_SECONDS, self._sweep)

    def forget(self, connection: _Connection) -> None:
        self._idle.get(connection.server, {}).pop(connection, None)

    async def _connect(self, request: HttpRequest) -> _Connection:
        server, loop = request.server, asyncio.get_running_loop()
        try:
            tls = await tls_context() if server.scheme == "https" else None
            async with asyncio.timeout(request.timeouts.connect):
                _, connection = await loop.create_connection(
                    lambda: _Connection(self, server, loop),
                    server.address or server.host,
                    server.port,
                    ssl=tls,
                    server_hostname=server.host if tls else None,
                )
        except TimeoutError:
            raise backend_timeout("connect", request.timeouts.connect) from None
        except OSError as error:
            raise unreachable(error) from None
        return connection

    def _sweep(self, older_than: float = MAX_IDLE_SECONDS) -> None:
        if self._sweeper is not None:
            self._sweeper.cancel()
        now = monotonic()
        for idle in self._idle.values():
            for connection in [each for each, since in idle.items() if now - since >= older_than]:
                connection.abort()
        self._idle = {server: idle for server, idle in self._idle.items() if idle}
        loop = asyncio.get_running_loop()
        self._sweeper = loop.call_later(MAX_IDLE_SECONDS, self._sweep) if self._idle else None


def _head(request: HttpRequest) -> bytes:
    headers = {"host": request.server.authority, **FIXED_HEADERS, **request.headers}
    if request.method != "GET":
        headers["content-length"] = str(len(request.body))
    lines = [f"{request.method} {request.path} HTTP/1.1", *map(": ".join, headers.items())]
    if not "".join(lines).isprintable() or " " in request.path:
        raise illegal_header()
    return ("\r\n".join(lines) + "\r\n\r\n").encode()


class _Connection(asyncio.Protocol):
    """One socket. The parser's callbacks only take notes; `data_received` then acts on them."""

    _transport: asyncio.Transport

    def __init__(self, pool: PooledClient, server: Server, loop: asyncio.AbstractEventLoop) -> None:
        self.server, self.loop, self._pool = server, loop, pool
        self._request: HttpRequest | None = None
        self._waiter: asyncio.Future[HttpResponse] | None = None
        self._sink: HttpResponse | Inflater | None = None
        self._headers: dict[str, str] = {}
        self._body: list[bytes] = []
        self.on_body = self._body.append
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        self._sent_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._timer_due = inf
        self._overhead = 0
        self._status = 0
        self._problem = ""
        self._complete = True
        self._reused = self._keep_alive = self._ends_at_close = self._paused = False

    async def exchange(self, request: HttpRequest, head: bytes) -> HttpResponse:
        if self._parser is None or self._transport.is_closing():
            raise _Stale if self._reused else closed_early()
        self._request, self._sent_at = request, monotonic()
        self._status = self._overhead = 0
        self._complete = False
        waiter: asyncio.Future[HttpResponse] = self.loop.create_future()
        self._waiter = waiter
        if self._timer_due > self._sent_at + request.timeouts.first_byte:
            self._check_deadline()
        try:
            self._transport.writelines((head, request.body))
            return await waiter
        except asyncio.CancelledError:
            # The answer may have come in, and the connection gone back to the pool, in the same instant.
            if waiter.done() and not waiter.cancelled() and waiter.exception() is None:
                waiter.result().close()
            elif self._waiter is waiter:
                self.abort()
            raise
        finally:
            del waiter  # Its error's traceback holds this frame: a cycle that would keep the body alive.

    def pause(self) -> None:
        if not self._paused and self._parser is not None:
            self._paused = True
            self._transport.pause_reading()

    def resume(self) -> None:
        if self._paused and self._parser is not None:
            self._paused = False
            self._transport.resume_reading()

    def abort(self) -> None:
        self._parser = self._request = self._waiter = self._sink = None
        self._stop_timer()
        self._pool.forget(self)
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._parser is None or self._complete:  # Nothing has been asked.
            self.abort()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._problem = "it is not valid HTTP"
        if self._waiter is not None and self._status:
            self._open(self._waiter)
        if self._body and self._sink is not None:
            body, self._overhead = b"".join(self._body), 0
            self._body.clear()
            self._sink.feed(body)
        else:
            self._overhead += len(data)
            if self._overhead > MAX_HEAD:
                self._problem = "its headers are too large"
        if self._complete:
            self._finish()
        elif self._problem:
            self._fail(bad_backend_response(self._problem))

    def connection_lost(self, error: Exception | None) -> None:
        if self._sink is not None and self._ends_at_close and error is None:
            self._keep_alive = False
            self._finish()
        elif self._sink is not None or self._overhead:
            self._fail(bad_backend_response("the connection was lost before it ended"))
        else:
            is_stale = self._reused and monotonic() - self._sent_at < STALE_WITHIN
            self._fail(_Stale() if is_stale else closed_early())

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("an answer that nobody asked for")
        self._headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:
            self._headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if self._parser is not None and (status := self._parser.get_status_code()) >= 200:
            self._status, self._keep_alive = status, self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self._complete = bool(self._status)

    def _open(self, waiter: asyncio.Future[HttpResponse]) -> None:
        if waiter.done() or self._request is None:
            self.abort()
            return
        headers = self._headers
        self._ends_at_close = "content-length" not in headers and "transfer-encoding" not in headers
        response, self._sink = open_response(
            self._status, headers, self, self._request.timeouts, self._sent_at
        )
        self._request = self._waiter = None
        waiter.set_result(response)

    def _finish(self) -> None:
        sink, self._sink = self._sink, None
        if sink and self._keep_alive and not (self._problem or self._transport.get_write_buffer_size()):
            self._reused = True
            self.resume()
            self._pool.keep(self)
        else:
            self.abort()
        if sink is not None:
            sink.finish()

    def _check_deadline(self) -> None:
        """One timer serves many requests, since setting one for each costs more than parsing its answer."""
        self._stop_timer()
        if self._request is None:
            return
        patience = self._request.timeouts.first_byte
        if (left := self._sent_at + patience - monotonic()) <= 0:
            self._fail(backend_timeout("first_byte", patience))
        else:
            self._timer_due = self._sent_at + patience
            self._timer = self.loop.call_later(max(left, 0.001), self._check_deadline)

    def _stop_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer, self._timer_due = None, inf

    def _fail(self, error: GatewayError | _Stale) -> None:
        waiter, sink = self._waiter, self._sink
        self.abort()
        if waiter is not None and not waiter.done():
            waiter.set_exception(error)
        elif sink is not None and isinstance(error, GatewayError):
            sink.finish(error)
