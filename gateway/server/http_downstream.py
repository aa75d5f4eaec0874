"""An HTTP client as the pipeline sees it: its key, its body within limits, and a stream back to it."""

from __future__ import annotations

import asyncio
import zlib
from collections.abc import Mapping

import msgspec
from aiohttp import HttpVersion11, web
from aiohttp.http import HttpProcessingError

from gateway.core.errors import GatewayError, invalid_request, request_too_large
from gateway.core.offload import LARGE_BODY, offload_if_large
from gateway.endpoints.base import Endpoint
from gateway.pipeline.pipeline import Pipeline
from gateway.server.responses import JSON, closing_if_unread, error_response
from gateway.wire.inflate import ENCODINGS, GZIP_OR_ZLIB

SLOWEST_UPLOAD = 1024
"""Bytes per second. Without a floor, a byte now and then would hold a request open for ever."""
_HIGH_WATER = 2**16
"""The size of a write buffer from which the transport pauses its protocol, and `drain` waits."""


async def serve_http(pipeline: Pipeline, endpoint: Endpoint, request: web.BaseRequest) -> web.StreamResponse:
    caller = HttpDownstream(request, pipeline.snapshot.config.server.upload_timeout)
    outcome = await pipeline.serve(endpoint, caller)
    if caller.stream is not None:
        try:
            await caller.stream.write_eof(outcome.body)
        except ConnectionError:
            caller.stream.force_close()
        return caller.stream
    if outcome.error is not None:
        return closing_if_unread(request, error_response(outcome.error, outcome.body, outcome.headers))
    outcome.headers.setdefault("content-type", JSON)
    return web.Response(body=outcome.body, headers=outcome.headers)


def secret_of(headers: Mapping[str, str]) -> str | None:
    # Claude Code can send both, and then the bearer token is the one meant for a gateway.
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return (token.strip() if scheme.lower() == "bearer" else None) or headers.get("x-api-key")


class HttpDownstream:
    __slots__ = ("_request", "_upload_timeout", "address", "headers", "is_trusted", "secret", "stream")

    def __init__(self, request: web.BaseRequest, upload_timeout: float) -> None:
        self._request = request
        self._upload_timeout = upload_timeout
        self.headers: Mapping[str, str] = request.headers
        self.secret = secret_of(request.headers)
        self.address = request.remote
        self.is_trusted = False
        self.stream: web.StreamResponse | None = None

    async def read_body(self, limit: int) -> bytes:
        request = self._request
        if request.method == "GET":
            return _query_as_json(request)
        try:
            body = request.content.read_nowait() if request.content.is_eof() else await self._upload(limit)
        except (HttpProcessingError, web.RequestPayloadError):
            raise invalid_request("The body's HTTP framing is broken.") from None
        if len(body) > limit:
            raise request_too_large(limit)
        if "content-encoding" in self.headers:
            # A few kilobytes can inflate to the whole limit.
            return await offload_if_large(
                LARGE_BODY, _inflate, body, self.headers["content-encoding"].lower(), limit
            )
        return body

    async def open_stream(self, headers: dict[str, str]) -> _Outlet:
        unbuffered = {**headers, "cache-control": "no-cache", "x-accel-buffering": "no"}
        self.stream = web.StreamResponse(headers=unbuffered)
        try:
            await self.stream.prepare(self._request)
        except ConnectionError:
            raise asyncio.CancelledError from None
        if self._request.transport is None:
            raise asyncio.CancelledError
        return _Outlet(self._request, self._request.transport)

    async def _upload(self, limit: int) -> bytes:
        request = self._request
        if (request.content_length or 0) > limit:
            raise request_too_large(limit)
        if self.headers.get("expect", "").lower() == "100-continue" and request.transport is not None:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        loop = asyncio.get_running_loop()
        pieces, size, patience = [], 0, self._upload_timeout
        first_deadline = loop.time() + patience
        try:
            async with asyncio.timeout_at(first_deadline) as timeout:
                while piece := await request.content.readany():
                    pieces.append(piece)
                    if (size := size + len(piece)) > limit:
                        raise request_too_large(limit)
                    timeout.reschedule(min(loop.time() + patience, first_deadline + size / SLOWEST_UPLOAD))
        except TimeoutError:
            message = f"The request body stalled for {patience:g} s (server.upload_timeout)."
            raise GatewayError(408, message, code="request_timeout") from None
        except ConnectionError:
            raise asyncio.CancelledError from None
        return b"".join(pieces)


class _Outlet:
    """Writes to the socket itself, because aiohttp's own `write` must be awaited."""

    __slots__ = ("_is_chunked", "_request", "_transport")

    def __init__(self, request: web.BaseRequest, transport: asyncio.Transport) -> None:
        self._request = request
        self._transport = transport
        self._is_chunked = request.version >= HttpVersion11

    def write(self, data: bytes) -> bool:
        transport = self._transport
        if transport.is_closing():
            return False
        transport.write(b"%x\r\n%b\r\n" % (len(data), data) if self._is_chunked else data)
        return transport.get_write_buffer_size() > _HIGH_WATER

    async def drain(self) -> None:
        try:
            await self._request.writer.drain()
        except ConnectionError:
            raise asyncio.CancelledError from None


def _query_as_json(request: web.BaseRequest) -> bytes:
    return msgspec.json.encode({"model": request.query.get("model")})


def _inflate(body: bytes, encoding: str, limit: int) -> bytes:
    if encoding in ("", "identity"):
        return body
    if encoding not in ENCODINGS:
        message = f"The Content-Encoding {encoding[:40]!r} is not supported. Use gzip or deflate."
        raise GatewayError(415, message, code="unsupported")
    inflater = zlib.decompressobj(GZIP_OR_ZLIB)
    try:
        inflated = inflater.decompress(body, limit + 1)
    except zlib.error:
        raise invalid_request(f"The body is not valid {encoding} data.") from None
    if len(inflated) > limit:
        raise request_too_large(limit)
    if not inflater.eof or inflater.unused_data:
        raise invalid_request(f"The body is not one whole {encoding} stream.")
    return inflated
