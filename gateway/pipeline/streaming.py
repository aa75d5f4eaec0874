"""Carrying a stream from a backend to its client.

Events are pushed: the backend connection's read callback passes each read through the codec and writes the
result to the client, so an event costs no task switch. The request's task sleeps in `run`, and wakes only
when there is something to wait for or decide. A stream has three phases.

1. Until the first content, output is held back and the client has no status line, so a failure can still be
   retried on another target. A heartbeat that falls due, or too much held output, ends this phase early.
2. Output is written as it comes. If the client falls behind, reading from the backend is paused until it
   has caught up. If the backend is silent, the client is sent heartbeats.
3. The last output is held back again, and returned. The pipeline sends it after settling the key's limits.
"""

import asyncio
from time import monotonic

from gateway.core.errors import GatewayError
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.context import RequestContext
from gateway.pipeline.downstream import ResponseStream
from gateway.protocols.stream import StreamCodec
from gateway.wire.http import HttpResponse
from gateway.wire.sse import HEARTBEAT

MAX_HELD = 2**16
"""Bytes of events without content that are held back so that the request can be retried."""
_NEVER = 1e9


class StreamPump:
    def __init__(
        self, context: RequestContext, attempt: Attempt, response: HttpResponse, codec: StreamCodec
    ) -> None:
        self._context = context
        self._attempt = attempt
        self._response = response
        self._codec = codec
        self._client: ResponseStream | None = None
        self._unsent = attempt.unsent
        self._queued = 0
        """Bytes that wait for a client that has fallen behind."""
        self._last_write = monotonic()
        self._has_ended = False
        self._failure: Exception | None = None
        self._waiter: asyncio.Future[None] | None = None

    async def run(self) -> bytes:
        codec = self._codec
        heartbeat = self._context.snapshot.config.server.heartbeat if codec.has_heartbeats else _NEVER
        self._response.pipe(self._on_data, self._on_end)

        while not (codec.started or self._has_ended or len(self._unsent) > MAX_HELD):
            if not await self._sleep_until(self._last_write + heartbeat):
                break
        if self._failure is None or codec.started:
            await self._open()

        while not self._has_ended:
            if self._queued:
                await self._wait_for_client()
            elif not await self._sleep_until(self._last_write + heartbeat):
                self._write(HEARTBEAT)

        if self._failure is not None:
            raise self._failure
        return bytes(self._unsent)

    def _on_data(self, data: bytes) -> None:
        codec = self._codec
        try:
            output = codec.feed(data)
        except Exception as bug:  # Raised from here, it would reach only the event loop.
            self._end(b"", bug)
            return
        if self._attempt.first_token is None and codec.started:
            self._attempt.record_first_token()
        if codec.finished or codec.error:
            self._end(output, codec.error)
        elif self._client is None:
            self._unsent += output
            self._wake()
        elif output:
            self._write(output)

    def _on_end(self, error: GatewayError | None) -> None:
        if self._has_ended:
            return
        try:
            self._end(b"" if error else self._codec.close(), error or self._codec.error)
        except Exception as bug:
            self._end(b"", bug)

    async def _open(self) -> None:
        self._client = await self._context.downstream.open_stream(self._context.response_headers())
        self._attempt.stream_is_open = True
        if not self._has_ended:
            held = bytes(self._unsent)
            self._unsent.clear()
            self._write(held if held and self._codec.started else held + HEARTBEAT)

    def _write(self, output: bytes) -> None:
        assert self._client is not None
        self._last_write = monotonic()
        if self._context.trace.output is not None:
            self._context.keep_output(output)
        if queued := self._client.write(output):
            self._queued = queued
            self._response.pause()
            self._wake()

    async def _wait_for_client(self) -> None:
        assert self._client is not None
        self._context.quota.acquire(queued := self._queued)
        await self._client.drain()
        self._context.quota.release(queued)
        self._queued, self._last_write = 0, monotonic()
        self._response.resume()

    def _end(self, output: bytes, failure: Exception | None) -> None:
        self._unsent += output
        self._has_ended, self._failure = True, failure
        if self._attempt.first_token is None and self._codec.started:
            self._attempt.record_first_token()
        if failure is None:
            self._response.release()
        else:
            self._response.close()
        self._wake()

    async def _sleep_until(self, deadline: float) -> bool:
        """Sleep until woken, or until the deadline. Returns False, at once, if that has passed."""
        if (seconds := deadline - monotonic()) <= 0:
            return False
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        timer = loop.call_later(seconds + 0.001, self._wake)
        try:
            await self._waiter
        finally:
            timer.cancel()
        return True

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
