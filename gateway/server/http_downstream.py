"""An HTTP client as the pipeline sees it: its key, its body within limits, and the way back to it."""

from __future__ import annotations

import asyncio
import io
import zlib
from collections.abc import Mapping

import msgspec
from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from gateway.config.schema import ServerSettings
from gateway.core.errors import GatewayError, invalid_request, request_too_large
from gateway.limits.buffers import BufferQuota
from gateway.pipeline.downstream import Response
from gateway.server.connections import ConnectionLimiter
from gateway.server.cors import cors_headers
from gateway.server.forwarded import client_address
from gateway.server.responses import JSON, closing_if_unread, error_response
from gateway.wire.inflate import ENCODINGS, GZIP_OR_ZLIB, STEP

SLOWEST_UPLOAD = 1024
"""Bytes per second. Without a floor, a byte now and then would hold a request open for ever."""
_HIGH_WATER = 2**16
"""The size of a write buffer from which the transport pauses its protocol, and `drain` waits."""
_LAST_BYTES = 1024


def secret_of(headers: Mapping[str, str]) -> str | None:
    # Claude Code can send both, and then the bearer token is the one meant for a gateway.
    scheme, _, token = headers.get("authorization", "").partition(" ")
    bearer = token.strip() if scheme.lower() == "bearer" else None
    return bearer or headers.get("x-api-key") or headers.get("api-key")


class HttpDownstream:
    def __init__(
        self,
        request: web.BaseRequest,
        server: ServerSettings,
        limiter: ConnectionLimiter,
        model: str | None = None,
        response_id: str | None = None,
    ) -> None:
        self.headers: Mapping[str, str] = request.headers
        self.secret = secret_of(request.headers)
        self.address = request.remote
        if server.trusted_proxies:
            forwarded_for = request.headers.getall("x-forwarded-for", ())
            self.address = client_address(request.remote, forwarded_for, server.trusted_proxies)
        self.is_trusted = False
        self.model, self.response_id = model, response_id
        self._request = request
        self._server = server
        self._limiter = limiter
        self._started: web.StreamResponse | None = None

    async def read_body(self, limit: int, quota: BufferQuota) -> bytes:
        request = self._request
        if request.method == "GET":
            return msgspec.json.encode({name: request.query.get(name) for name in ("model", "stream")})
        declared = request.content_length or 0
        if declared > limit:
            raise request_too_large(limit)
        # All at once, or many uploads could each take a part of the room, and none could finish.
        quota.acquire(declared)
        try:
            if declared and request.content.is_eof():
                body = request.content.read_nowait()
            else:
                body = await self._upload(limit, None if declared else quota)
        except (HttpProcessingError, web.RequestPayloadError):
            raise invalid_request("The body's HTTP framing is broken.") from None
        encoding = self.headers.get("content-encoding", "").lower()
        return body if encoding in ("", "identity") else await _inflate(body, encoding, limit, quota)

    async def open_stream(self, headers: dict[str, str]) -> _ResponseStream:
        return await self._start({**headers, "cache-control": "no-cache", "x-accel-buffering": "no"})

    async def send_all_but_tail(self, headers: dict[str, str], body: bytes) -> bytes:
        if len(body) <= _HIGH_WATER:
            return body
        if self._started is None:
            stream = await self._start({"content-type": JSON, **headers, "content-length": str(len(body))})
        else:
            stream = _ResponseStream(self._request, self._started)
        most = memoryview(body)[:-_LAST_BYTES]
        for start in range(0, len(most), STEP):
            if stream.write(bytes(most[start : start + STEP])):
                await stream.drain()
        return body[-_LAST_BYTES:]

    async def finish(self, response: Response) -> web.StreamResponse:
        request, started, error = self._request, self._started, response.error
        if started is None and error is not None:
            return closing_if_unread(request, error_response(error, response.body, response.headers))
        if started is None:
            return web.Response(body=response.body, headers={"content-type": JSON, **response.headers})

        # Only events have a way to tell of an error, and a client that is far behind may never read it.
        if error is not None and (transport := request.transport) is not None:
            unsent = transport.get_write_buffer_size() + len(response.body)
            has_events = started.content_length is None and started.content_type == "text/event-stream"
            if not has_events or unsent > 2 * STEP:
                transport.abort()
        try:
            await started.write_eof(response.body)
        except ConnectionError:
            started.force_close()
        return started

    async def _start(self, headers: dict[str, str]) -> _ResponseStream:
        self._started = web.StreamResponse(
            headers=headers | cors_headers(self.headers, self._server.cors_origins)
        )
        try:
            await self._started.prepare(self._request)
        except ConnectionError:
            raise asyncio.CancelledError from None
        return _ResponseStream(self._request, self._started)

    async def _upload(self, limit: int, quota: BufferQuota | None) -> bytes:
        request = self._request
        if self.headers.get("expect", "").lower() == "100-continue" and request.transport is not None:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        loop = asyncio.get_running_loop()
        # One buffer of the declared size: joining pieces, or growing it, would hold the body twice.
        body = io.BytesIO(bytes(request.content_length or 0))
        size, seconds = 0, self._server.upload_timeout
        first_deadline = loop.time() + seconds
        try:
            async with asyncio.timeout_at(first_deadline) as timeout:
                while piece := await request.content.readany():
                    if (size := size + len(piece)) > limit:
                        raise request_too_large(limit)
                    if quota is not None:
                        quota.acquire(len(piece))
                    body.write(piece)
                    self._limiter.mark_active(request.protocol)
                    timeout.reschedule(min(loop.time() + seconds, first_deadline + size / SLOWEST_UPLOAD))
        except TimeoutError:
            message = f"The request body stalled for {seconds:g} s (server.upload_timeout)."
            raise GatewayError(408, message, code="request_timeout") from None
        except ConnectionError:
            raise asyncio.CancelledError from None
        return body.getvalue()


class _ResponseStream:
    """Writes to the socket itself, because aiohttp's own `write` must be awaited."""

    __slots__ = ("_is_chunked", "_request", "_transport")

    def __init__(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        if request.transport is None:
            raise asyncio.CancelledError
        self._request = request
        self._transport = request.transport
        self._is_chunked = response.content_length is None and request.version >= HttpVersion11

    def write(self, data: bytes) -> int:
        transport = self._transport
        if transport.is_closing():
            return 0
        transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data)
        queued = transport.get_write_buffer_size()
        return queued if queued > _HIGH_WATER else 0

    async def drain(self) -> None:
        try:
            await self._request.writer.drain()
        except ConnectionError:
            raise asyncio.CancelledError from None


async def _inflate(body: bytes, encoding: str, limit: int, quota: BufferQuota) -> bytes:
    """In steps, because a few kilobytes can inflate to the whole limit."""
    if encoding not in ENCODINGS:
        message = f"The Content-Encoding {encoding[:40]!r} is not supported. Use gzip or deflate."
        raise GatewayError(415, message, code="unsupported")
    inflater, pieces, size = zlib.decompressobj(GZIP_OR_ZLIB), [], 0
    for start in range(0, len(body), STEP):
        compressed = body[start : start + STEP]
        while compressed and not inflater.unused_data:
            try:
                piece = inflater.decompress(compressed, STEP)
            except zlib.error:
                raise invalid_request(f"The body is not valid {encoding} data.") from None
            if (size := size + len(piece)) > limit:
                raise request_too_large(limit)
            quota.acquire(len(piece))
            pieces.append(piece)
            compressed = inflater.unconsumed_tail
            await asyncio.sleep(0)
    pieces.append(inflater.flush())
    if not inflater.eof or inflater.unused_data:
        raise invalid_request(f"The body is not one whole {encoding} stream.")
    quota.release(len(body))
    return b"".join(pieces)
