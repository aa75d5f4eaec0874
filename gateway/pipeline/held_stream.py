"""A stream that is held until it is whole and checked. Meanwhile its client gets heartbeats."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine
from time import monotonic
from typing import TYPE_CHECKING, Any

from gateway.core.errors import GatewayError
from gateway.pipeline.downstream import ResponseStream
from gateway.protocols.stream import StreamCodec
from gateway.wire.http import HttpResponse
from gateway.wire.sse import HEARTBEAT

if TYPE_CHECKING:
    from gateway.pipeline.attempt import Attempt
    from gateway.pipeline.context import RequestContext


class HeldStream:
    """The client has no status line until the first heartbeat, so a failure before that can be retried."""

    def __init__(self, context: RequestContext) -> None:
        self._context = context
        self._interval = context.snapshot.config.server.heartbeat
        self._next_heartbeat = monotonic() + self._interval
        self._client: ResponseStream | None = None

    async def read(self, response: HttpResponse, codec: StreamCodec, attempt: Attempt) -> bytes:
        """All that the client would have been sent."""
        held, quota = bytearray(), self._context.quota
        ended: asyncio.Future[Exception | None] = asyncio.get_running_loop().create_future()

        def on_data(data: bytes | None) -> None:
            if ended.done():
                return
            try:
                output = codec.close() if data is None else codec.feed(data)
                quota.acquire(len(output))
            except Exception as error:  # Raised from here, it would reach only the event loop.
                ended.set_result(error)
                return
            held.extend(output)
            if attempt.first_token is None and codec.started:
                attempt.record_first_token()
            if codec.finished or codec.error:
                ended.set_result(codec.error)

        def on_end(error: GatewayError | None) -> None:
            if error is None:
                on_data(None)
            elif not ended.done():
                ended.set_result(error)

        response.pipe(on_data, on_end)
        await self._wait_for(ended)
        if failure := ended.result():
            quota.release(len(held))
            raise failure
        response.release()
        return bytes(held)

    async def during(self, check: Coroutine[Any, Any, bytes]) -> bytes:
        task = asyncio.create_task(check)
        await self._wait_for(task)
        return task.result()

    async def _wait_for(self, future: asyncio.Future[Any]) -> None:
        try:
            while not future.done():
                await asyncio.wait([future], timeout=max(self._next_heartbeat - monotonic(), 0))
                if not future.done():
                    await self._send_heartbeat()
        finally:
            future.cancel()

    async def _send_heartbeat(self) -> None:
        context = self._context
        if self._client is None:
            assert context.attempt is not None
            self._client = await context.downstream.open_stream(context.response_headers())
            context.attempt.stream_is_open = True
        self._client.write(HEARTBEAT)
        self._next_heartbeat = monotonic() + self._interval
