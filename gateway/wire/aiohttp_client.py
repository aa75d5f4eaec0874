"""The upstream interface on aiohttp's client, which knows proxies and TLS through them."""

import asyncio
from time import monotonic
from types import SimpleNamespace

import aiohttp
from msgspec.structs import replace
from yarl import URL

from gateway.core.errors import GatewayError, backend_timeout, backend_unreachable, bad_backend_response
from gateway.wire.connecting import (
    FIXED_HEADERS,
    STALE_WITHIN,
    closed_early,
    illegal_header,
    tls_context,
    unreachable,
)
from gateway.wire.http import HttpRequest, HttpResponse, Timeouts
from gateway.wire.inflate import open_response

_LOST = (aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, aiohttp.ClientConnectionResetError)


class AiohttpClient:
    def __init__(self, proxy: str | None = None) -> None:
        self._proxy = proxy
        self._session: aiohttp.ClientSession | None = None

    async def send(self, request: HttpRequest) -> HttpResponse:
        sent_at = monotonic()
        try:
            async with asyncio.timeout(request.timeouts.first_byte):
                answer = await self._send_past_stale_sockets(request)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise _reworded(error, request.timeouts) from None
        return _Pump(answer, request.timeouts, sent_at).response

    async def close(self) -> None:
        if self._session is not None:
            await self._session.close()

    async def _send_past_stale_sockets(self, request: HttpRequest) -> aiohttp.ClientResponse:
        session = await self._open_session()
        server = request.server
        reached = replace(server, host=server.address or server.host)
        while True:
            connection = SimpleNamespace(reused=False, sent_at=monotonic())
            try:
                return await session.request(
                    request.method,
                    URL(f"{server.scheme}://{reached.authority}{request.path}", encoded=True),
                    data=request.body or None,
                    headers={"host": server.authority, **FIXED_HEADERS, **request.headers},
                    timeout=aiohttp.ClientTimeout(total=None, connect=request.timeouts.connect),
                    server_hostname=server.host if server.scheme == "https" else None,
                    proxy=self._proxy,
                    allow_redirects=False,
                    trace_request_ctx=connection,
                )
            except _LOST:
                if not connection.reused or monotonic() - connection.sent_at >= STALE_WITHIN:
                    raise

    async def _open_session(self) -> aiohttp.ClientSession:
        tls = await tls_context() if self._session is None else True
        if self._session is None:
            tracing = aiohttp.TraceConfig()
            tracing.on_connection_reuseconn.append(_note_reuse)
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0, ssl=tls),
                cookie_jar=aiohttp.DummyCookieJar(),
                auto_decompress=False,
                trace_configs=[tracing],
            )
        return self._session


async def _note_reuse(session: aiohttp.ClientSession, context: SimpleNamespace, details: object) -> None:
    context.trace_request_ctx.reused = True


def _reworded(error: Exception, timeouts: Timeouts) -> GatewayError:
    match error:
        case aiohttp.ConnectionTimeoutError():
            return backend_timeout("connect", timeouts.connect)
        case TimeoutError():
            return backend_timeout("first_byte", timeouts.first_byte)
        case aiohttp.ClientHttpProxyError():
            return backend_unreachable(f"the proxy answered {error.status}")
        case aiohttp.ClientProxyConnectionError():
            return backend_unreachable("the connection to the proxy failed")
        case aiohttp.ClientConnectorCertificateError():
            return unreachable(error.certificate_error)
        case aiohttp.ClientConnectorError():
            return unreachable(error.os_error)
        case aiohttp.ClientResponseError():
            return bad_backend_response("it is not valid HTTP")
        case ValueError():
            return illegal_header()
    return closed_early() if isinstance(error, _LOST) else unreachable(error)


class _Pump:
    """Feeds a response from aiohttp's, which is read by awaiting."""

    def __init__(self, answer: aiohttp.ClientResponse, timeouts: Timeouts, sent_at: float) -> None:
        self._answer = answer
        self._flowing = asyncio.Event()
        self._flowing.set()
        headers = {name.lower(): value for name, value in answer.headers.items()}
        self.response, self._sink = open_response(answer.status, headers, self, timeouts, sent_at)
        self._task = asyncio.create_task(self._run())

    def pause(self) -> None:
        self._flowing.clear()

    def resume(self) -> None:
        self._flowing.set()

    def abort(self) -> None:
        self._task.cancel()
        self._answer.close()

    async def _run(self) -> None:
        try:
            async for data in self._answer.content.iter_any():
                self._sink.feed(data)
                await self._flowing.wait()
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError):
            self._answer.close()
            self._sink.finish(bad_backend_response("the connection was lost before it ended"))
        else:
            self._sink.finish()
