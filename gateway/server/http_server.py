"""One listening socket, and its connections."""

import asyncio
import socket
from contextlib import suppress

import msgspec
from aiohttp import web

from gateway.core.errors import invalid_request
from gateway.pipeline.pipeline import request_id
from gateway.protocols.openai.errors import error_body
from gateway.server.connections import ConnectionLimiter
from gateway.server.http_handler import RouteHandler
from gateway.server.responses import error_response
from gateway.server.tls import Certificate

IDLE_CONNECTION_TIMEOUT = 620.0
"""Longer than the idle timeouts of common load balancers, so that they close the connection first."""
MAX_HEADER = 2**14
LAST_WRITES_TIMEOUT = 1.0
ACCEPT_PAUSE = 0.05
HANDSHAKE_TIMEOUT = 10.0


class HttpServer:
    """Accepts connections itself, because an aiohttp site cannot pause accepting at the file limit."""

    def __init__(
        self,
        handler: RouteHandler,
        listener: socket.socket,
        limiter: ConnectionLimiter,
        certificate: Certificate | None = None,
    ) -> None:
        self._server = web.Server(handler, handler_cancellation=True)
        self._certificate = certificate
        self._listener = listener
        self._limiter = limiter
        self._loop = asyncio.get_running_loop()
        self._connecting: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        self._listener.setblocking(False)
        self._resume_accepting()

    async def stop(self, grace: float) -> None:
        """Answers that are still being written get `grace` seconds."""
        self._loop.remove_reader(self._listener)
        self._listener.close()
        for handshake in self._connecting if self._certificate else ():
            handshake.cancel()
        await asyncio.gather(*self._connecting, return_exceptions=True)
        self._server.pre_shutdown()
        await self._server.shutdown(max(grace, LAST_WRITES_TIMEOUT))

    def _accept(self) -> None:
        if not self._limiter.make_room(len(self._connecting)):
            self._pause_accepting()
            return
        try:
            client, _ = self._listener.accept()
        except (BlockingIOError, ConnectionAbortedError):  # Another worker took it, or the client left.
            return
        except OSError:  # Something other than clients has used up the files.
            self._limiter.close_idle()
            self._pause_accepting()
            return
        connecting = self._loop.create_task(self._connect(client))
        self._connecting.add(connecting)
        connecting.add_done_callback(self._connecting.discard)

    async def _connect(self, client: socket.socket) -> None:
        context = self._certificate.context if self._certificate else None
        with suppress(OSError):  # The client left, or its handshake failed.
            await self._loop.connect_accepted_socket(
                self._new_connection,
                client,
                ssl=context,
                ssl_handshake_timeout=HANDSHAKE_TIMEOUT if context else None,
            )

    def _new_connection(self) -> web.RequestHandler:
        return _Connection(self._server, self._limiter)

    def _pause_accepting(self) -> None:
        self._loop.remove_reader(self._listener)
        self._loop.call_later(ACCEPT_PAUSE, self._resume_accepting)

    def _resume_accepting(self) -> None:
        if self._listener.fileno() != -1:
            self._loop.add_reader(self._listener, self._accept)


class _Connection(web.RequestHandler):
    __slots__ = ("_limiter",)

    def __init__(self, server: web.Server, limiter: ConnectionLimiter) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            auto_decompress=False,
            keepalive_timeout=IDLE_CONNECTION_TIMEOUT,
            max_field_size=MAX_HEADER,
            access_log=None,  # type: ignore[arg-type]
        )
        self._limiter = limiter

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._limiter.add(self)

    def connection_lost(self, exc: BaseException | None) -> None:
        self._limiter.remove(self)
        super().connection_lost(exc)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp's own answer and log line for malformed HTTP quote the bytes, which can hold a key."""
        if status != 400:
            return super().handle_error(request, status, exc, message)
        error = invalid_request(f"The request is not valid HTTP, or a header is over {MAX_HEADER} bytes.")
        response = error_response(
            error, msgspec.json.encode(error_body(error)), {"x-request-id": request_id({})}
        )
        response.force_close()
        return response

    def log_exception(self, *arguments: object, **options: object) -> None:
        """Log nothing. Handlers log their own failures, and aiohttp's messages quote a client's bytes."""
