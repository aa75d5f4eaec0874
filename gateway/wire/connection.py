"""One HTTP/1.1 connection to a backend, which carries one request at a time.

`send` writes a request and waits for the answer's headers. As bytes arrive, httptools calls the `on_*`
methods, which only record what was parsed. `data_received` then acts on it: it returns the response to
`send`, feeds it the body, and at the end gives the connection back to its pool or closes it.
"""

from __future__ import annotations

import asyncio
from collections import deque
from time import monotonic
from typing import Protocol

import httptools

from gateway.core.errors import GatewayError, backend_timeout, backend_unreachable, bad_backend_response
from gateway.wire.http import HttpRequest, HttpResponse, Server
from gateway.wire.inflate import Inflater, open_response

MAX_HEAD = 2**17
WRITE_STEP = 2**20
"""A larger body is written in steps, because TLS keeps an encrypted copy of all that it is given."""
STALE_WITHIN = 2.0
"""Seconds. If a reused connection closes later than this, the backend is assumed to have had the request."""


class StaleConnection(Exception):
    """The server closed an idle connection just as it was reused."""


class Pool(Protocol):
    def add_idle(self, connection: Connection) -> None: ...

    def discard(self, connection: Connection) -> None: ...


class Connection(asyncio.Protocol):
    def __init__(self, transport: asyncio.Transport, server: Server, pool: Pool) -> None:
        self.server, self._transport, self._pool = server, transport, pool
        self._parser: httptools.HttpResponseParser | None = httptools.HttpResponseParser(self)
        """None once the connection is closed."""
        self._request: HttpRequest | None = None
        self._waiter: asyncio.Future[HttpResponse] | None = None
        self._sink: HttpResponse | Inflater | None = None
        self._headers: dict[str, str] = {}
        self._body: list[bytes] = []
        self._unwritten: deque[memoryview] = deque()
        self._can_write = True
        self._sent_at = 0.0
        self._bytes_without_body = 0
        """Received since the last byte of the body. This bounds headers and trailers."""
        self._status = 0
        self._parse_error = ""
        self._complete = True
        self._reused = self._keep_alive = self._ends_at_close = self._paused = False
        transport.set_protocol(self)

    async def send(self, request: HttpRequest, head: bytes) -> HttpResponse:
        if self._parser is None or self._transport.is_closing():
            raise StaleConnection if self._reused else _closed_without_answer()
        self._request, self._sent_at = request, monotonic()
        self._status = self._bytes_without_body = 0
        self._complete = False
        loop = asyncio.get_running_loop()
        waiter: asyncio.Future[HttpResponse] = loop.create_future()
        self._waiter = waiter
        timer = loop.call_later(request.timeouts.first_byte, self._time_out, request)
        try:
            if sum(map(len, request.body)) <= WRITE_STEP:
                self._transport.writelines((head, *request.body))
            else:
                self._unwritten.extend(map(memoryview, (head, *request.body)))
                self._write_steps()
            return await waiter
        except asyncio.CancelledError:
            # The answer may have just arrived, and then the connection may already be back in the pool.
            if waiter.done() and not waiter.cancelled() and waiter.exception() is None:
                waiter.result().close()
            elif self._waiter is waiter:
                self.abort()
            raise
        finally:
            timer.cancel()
            del waiter  # Its error's traceback refers to this frame. That cycle would keep the body alive.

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
        self._unwritten.clear()
        self._pool.discard(self)
        self._transport.abort()

    def pause_writing(self) -> None:
        self._can_write = False

    def resume_writing(self) -> None:
        self._can_write = True
        self._write_steps()

    def data_received(self, data: bytes) -> None:
        if self._parser is None or self._complete:  # No request is waiting for these bytes.
            self.abort()
            return
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._parse_error = "it is not valid HTTP"
        if self._waiter is not None and self._status:
            self._start_response(self._waiter)
        if self._body and self._sink is not None:
            body, self._bytes_without_body = b"".join(self._body), 0
            self._body.clear()
            self._sink.feed(body)
        else:
            self._bytes_without_body += len(data)
            if self._bytes_without_body > MAX_HEAD:
                self._parse_error = "its headers are too large"
        if self._complete:
            self._finish()
        elif self._parse_error:
            self._fail(bad_backend_response(self._parse_error))

    def connection_lost(self, error: Exception | None) -> None:
        if self._sink is not None and self._ends_at_close and error is None:
            self._keep_alive = False
            self._finish()
        elif self._sink is not None or self._bytes_without_body:
            self._fail(bad_backend_response("the connection was lost before it ended"))
        else:
            is_stale = self._reused and monotonic() - self._sent_at < STALE_WITHIN
            self._fail(StaleConnection() if is_stale else _closed_without_answer())

    def on_message_begin(self) -> None:
        if self._complete:
            raise ValueError("a second answer to one request")
        self._headers = {}

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self._status:
            self._headers[name.decode("latin-1").lower()] = value.decode("latin-1")

    def on_headers_complete(self) -> None:
        if self._parser is not None and (status := self._parser.get_status_code()) >= 200:
            self._status, self._keep_alive = status, self._parser.should_keep_alive()

    def on_body(self, data: bytes) -> None:
        self._body.append(data)

    def on_message_complete(self) -> None:
        self._complete = bool(self._status)

    def _write_steps(self) -> None:
        while self._can_write and self._unwritten and not self._transport.is_closing():
            piece = self._unwritten.popleft()
            if len(piece) > WRITE_STEP:
                self._unwritten.appendleft(piece[WRITE_STEP:])
            self._transport.write(piece[:WRITE_STEP])

    def _start_response(self, waiter: asyncio.Future[HttpResponse]) -> None:
        if waiter.done() or self._request is None:
            self.abort()
            return
        headers, timeouts = self._headers, self._request.timeouts
        self._ends_at_close = "content-length" not in headers and "transfer-encoding" not in headers
        response, self._sink = open_response(self._status, headers, self, timeouts, self._sent_at)
        self._request = self._waiter = None
        waiter.set_result(response)

    def _finish(self) -> None:
        sink, self._sink = self._sink, None
        is_written = not (self._unwritten or self._transport.get_write_buffer_size())
        if sink and self._keep_alive and is_written and not self._parse_error:
            self._reused = True
            self.resume()
            self._pool.add_idle(self)
        else:
            self.abort()
        if sink is not None:
            sink.finish()

    def _time_out(self, request: HttpRequest) -> None:
        if self._request is request:
            self._fail(backend_timeout("first_byte", request.timeouts.first_byte))

    def _fail(self, error: GatewayError | StaleConnection) -> None:
        waiter, sink = self._waiter, self._sink
        self.abort()
        if waiter is not None and not waiter.done():
            waiter.set_exception(error)
        elif sink is not None and isinstance(error, GatewayError):
            sink.finish(error)


def _closed_without_answer() -> GatewayError:
    error = backend_unreachable("it closed the connection without answering")
    error.fault = "broken"  # The backend received the request, so the request may be the cause.
    return error
