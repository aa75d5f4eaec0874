"""Carrying a stream from a backend to its client."""

import asyncio
from collections.abc import Callable
from time import monotonic

from gateway.core.errors import GatewayError
from gateway.pipeline.call import Call, Outlet
from gateway.protocols.stream import StreamCodec
from gateway.wire.http import HttpResponse
from gateway.wire.sse import HEARTBEAT

MAX_HELD = 2**16
"""Bytes of content-free events that are held back for the sake of a retry."""


class StreamPump:
    """Events are written from the backend's read callback. The task wakes only when there is something
    to wait for or decide: the first content, a slow client, a heartbeat, or the end."""

    __slots__ = (
        "_call",
        "_codec",
        "_ended",
        "_failure",
        "_held",
        "_is_behind",
        "_last_write",
        "_outlet",
        "_record",
        "_response",
        "_waiter",
        "_write_directly",
    )

    def __init__(self, call: Call, response: HttpResponse, codec: StreamCodec) -> None:
        self._call = call
        self._record = call.record
        self._response = response
        self._codec = codec
        self._outlet: Outlet | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._failure: Exception | None = None
        self._ended = self._is_behind = False
        self._held = 0
        self._write_directly: Callable[[bytes], bool] | None = None
        """Set once there is nothing left to note about a read that is relayed as it came."""
        self._last_write = monotonic()

    async def run(self) -> bytes:
        """Returns the stream's last bytes unsent, so that they can follow the settling of limits."""
        call, codec = self._call, self._codec
        heartbeat = call.snapshot.config.server.heartbeat
        call.unsent = []
        self._response.pipe(self._on_data, self._on_end)
        while not self._ended:
            quiet_for = monotonic() - self._last_write
            if self._outlet is None and (codec.started or self._held > MAX_HELD or quiet_for >= heartbeat):
                await self._open()
                held = b"".join(call.unsent)
                self._send(held if held and (codec.started or self._ended) else held + HEARTBEAT)
                call.unsent = []
            elif self._outlet is not None and self._is_behind:
                await self._outlet.drain()
                self._is_behind, self._last_write = False, monotonic()
                self._response.resume()
            elif quiet_for >= heartbeat:
                self._send(HEARTBEAT)
            else:
                await self._sleep(heartbeat - quiet_for)
        if self._outlet is None and (codec.started or self._failure is None):
            await self._open()
        if self._failure is not None:
            raise self._failure
        return b"".join(call.unsent)

    async def _open(self) -> None:
        self._outlet = self._call.outlet = await self._call.client.open_stream(self._call.headers)

    def _on_data(self, data: bytes) -> None:
        codec = self._codec
        try:
            output = codec.feed(data)
        except Exception as error:  # A bug. The task reports it; raised here it would reach only the loop.
            self._end(b"", error)
            return
        if output is data and self._write_directly is not None and not codec.finished:
            self._last_write = monotonic()
            if self._write_directly(data):
                self._fall_behind()
            return
        if self._record.first_token is None and codec.started:
            self._record.first_token = monotonic()
        if codec.finished or codec.error:
            self._end(output, codec.error)
        elif output:
            self._send(output)

    def _on_end(self, error: GatewayError | None) -> None:
        if self._ended:
            return
        try:
            self._end(b"" if error else self._codec.close(), error or self._codec.error)
        except Exception as bug:
            self._end(b"", bug)

    def _send(self, output: bytes) -> None:
        if self._outlet is None:
            self._call.unsent.append(output)
            self._held += len(output)
            self._wake()
            return
        self._last_write = monotonic()
        if self._call.trace.output is not None:
            self._call.trace.output.add(output)
        elif self._record.first_token is not None:
            self._write_directly = self._outlet.write
        if self._outlet.write(output):
            self._fall_behind()

    def _fall_behind(self) -> None:
        self._is_behind = True
        self._response.pause()
        self._wake()

    def _end(self, output: bytes, failure: Exception | None) -> None:
        self._call.unsent.append(output)
        self._ended, self._failure = True, failure
        if failure is None:
            self._response.release()
        else:
            self._response.close()
        self._wake()

    async def _sleep(self, seconds: float) -> None:
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        timer = loop.call_later(seconds + 0.001, self._wake)
        try:
            await self._waiter
        finally:
            timer.cancel()

    def _wake(self) -> None:
        if self._waiter is not None and not self._waiter.done():
            self._waiter.set_result(None)
