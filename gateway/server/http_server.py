"""aiohttp's server, set up for long streams and clean errors."""

import asyncio
import socket
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from gateway.core.errors import invalid_request
from gateway.pipeline.pipeline import request_id
from gateway.protocols.openai.errors import error_body
from gateway.server.responses import error_response
from gateway.server.sockets import BACKLOG

Handler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

IDLE_CONNECTION_TIMEOUT = 620.0
"""Above the idle timeouts of the usual load balancers, so that they close first."""
MAX_HEADER = 2**14
LAST_WRITES_TIMEOUT = 1.0


class HttpServer:
    def __init__(self, handler: Handler) -> None:
        self._server = _Server(handler, handler_cancellation=True)
        self._runner = web.ServerRunner(self._server, shutdown_timeout=LAST_WRITES_TIMEOUT)

    async def start(self, listener: socket.socket) -> None:
        await self._runner.setup()
        await web.SockSite(self._runner, listener, backlog=BACKLOG).start()

    async def stop(self, grace: float) -> None:
        """Answers that are still being written get `grace` seconds."""
        for site in self._runner.sites:
            await site.stop()
        self._server.pre_shutdown()
        await self._server.shutdown(max(grace, LAST_WRITES_TIMEOUT))
        await self._runner.cleanup()


class _Server(web.Server):
    def __call__(self) -> web.RequestHandler:
        return _Connection(
            self,
            loop=asyncio.get_running_loop(),
            auto_decompress=False,
            keepalive_timeout=IDLE_CONNECTION_TIMEOUT,
            max_field_size=MAX_HEADER,
            access_log=None,  # type: ignore[arg-type]
        )


class _Connection(web.RequestHandler):
    __slots__ = ()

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
        """Handlers report their own failures. What is left is a client's broken framing, quoted."""
