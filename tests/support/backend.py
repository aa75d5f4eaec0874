"""A scriptable backend on a real socket, written on raw streams so that it can also misbehave."""

import asyncio
import contextlib
import inspect
import json
import socket
import struct

from multidict import CIMultiDict

SSE = "text/event-stream"


class Exchange:
    """One request as the backend saw it, and the means to answer it."""

    def __init__(self, method, target, headers, body, reader, writer):
        self.method, self.target, self.headers, self.body = method, target, headers, body
        self.path = target.partition("?")[0]
        self.port = writer.get_extra_info("peername")[1]
        self.reader, self.writer = reader, writer
        self.sent = 0

    @property
    def json(self):
        return json.loads(self.body)

    async def write(self, data):
        self.writer.write(data)
        await self.writer.drain()
        self.sent += len(data)

    async def reply(self, body, status=200, headers=None, content_type="application/json"):
        """Send bytes or text as they are, and anything else as JSON."""
        body = _to_bytes(body)
        await self.write(_head(status, content_type, {"content-length": len(body), **(headers or {})}) + body)

    async def start(self, content_type=SSE, headers=None):
        await self.write(_head(200, content_type, {"transfer-encoding": "chunked", **(headers or {})}))

    async def send(self, data):
        if data := _to_bytes(data):
            await self.write(b"%x\r\n%b\r\n" % (len(data), data))

    async def end(self):
        await self.write(b"0\r\n\r\n")

    async def stream(self, pieces, content_type=SSE, headers=None):
        await self.start(content_type, headers)
        for piece in pieces:
            await self.send(piece)
            await asyncio.sleep(0)
        await self.end()

    def reset(self):
        linger = struct.pack("ii", 1, 0)
        self.writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        self.writer.transport.abort()

    async def until_closed(self):
        with contextlib.suppress(ConnectionError):
            await self.reader.read()


class FakeBackend:
    """Answers POSTs with `handler` and GETs with 404, unless `routes` has their path.

    A handler is an async function of an `Exchange`, or else the JSON to answer with.
    `requests` lists the POSTs, and `lookups` the GETs.
    """

    def __init__(self, handler=None, routes=None):
        self.handler, self.routes = handler, routes or {}
        self.requests, self.lookups = [], []
        self._connections = set()

    async def start(self, host="127.0.0.1", port=0, ssl=None):
        self._server = await asyncio.start_server(self._serve, host, port, ssl=ssl, backlog=1024)
        self.port = self._server.sockets[0].getsockname()[1]
        self.url = f"{'https' if ssl else 'http'}://{host}:{self.port}"
        return self

    async def stop(self):
        self._server.close()
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _serve(self, reader, writer):
        self._connections.add(asyncio.current_task())
        try:
            # A connection that was accepted just as the backend stopped must not outlive it.
            while self._server.is_serving() and not writer.is_closing():
                await self._answer(await _read_request(reader, writer))
        except (ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            writer.transport.abort()
        finally:
            self._connections.discard(asyncio.current_task())
            writer.close()

    async def _answer(self, exchange):
        is_post = exchange.method == "POST"
        (self.requests if is_post else self.lookups).append(exchange)
        handler = self.routes.get(exchange.path, self.handler if is_post else None)
        if handler is None:
            await exchange.reply({"detail": "Not Found"}, 404)
        elif not callable(handler):
            await exchange.reply(handler)
        elif inspect.isawaitable(answering := handler(exchange)):
            await answering


async def _read_request(reader, writer):
    first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1").split("\r\n")[:-2]
    method, target, _ = first.split(" ")
    headers = CIMultiDict((name, value.strip()) for name, _, value in (x.partition(":") for x in lines))
    body = await reader.readexactly(int(headers.get("content-length", 0)))
    return Exchange(method, target, headers, body, reader, writer)


def _head(status, content_type, headers):
    fields = {"content-type": content_type, **headers}
    lines = [f"HTTP/1.1 {status} Status", *(f"{k}: {v}" for k, v in fields.items() if v is not None)]
    return "\r\n".join([*lines, "", ""]).encode()


def _to_bytes(value):
    if isinstance(value, bytes):
        return value
    return (value if isinstance(value, str) else json.dumps(value)).encode()


def sse(value, event=None):
    name = f"event: {event}\n".encode() if event else b""
    return name + b"data: " + _to_bytes(value) + b"\n\n"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
