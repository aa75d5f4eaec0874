"""Decompresses an answer in bounded steps, so that it can neither exhaust memory nor block the loop."""

import asyncio
import zlib

from gateway.core.errors import GatewayError, bad_backend_response
from gateway.wire.http import HttpResponse, Producer, Timeouts

GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
ENCODINGS = ("gzip", "x-gzip", "deflate")
STEP = 2**18


def open_response(
    status: int, headers: dict[str, str], producer: Producer, timeouts: Timeouts, sent_at: float
) -> "tuple[HttpResponse, HttpResponse | Inflater]":
    """Returns the response, and the object to feed the raw body to: the response or its `Inflater`."""
    if "content-encoding" not in headers or headers["content-encoding"].lower() not in ENCODINGS:
        response = HttpResponse(status, headers, producer, timeouts, sent_at)
        return response, response
    inflater = Inflater(producer)
    inflater.response = HttpResponse(status, headers, inflater, timeouts, sent_at)
    return inflater.response, inflater


class Inflater:
    """The connection feeds it as it would a response, and the response controls it as its producer."""

    response: HttpResponse

    def __init__(self, producer: Producer) -> None:
        self._producer: Producer | None = producer
        self._zlib = zlib.decompressobj(GZIP_OR_ZLIB)
        self._input = b""
        self._error: GatewayError | None = None
        self._paused = False

    def feed(self, data: bytes) -> None:
        self._input += data
        self._step()

    def finish(self, error: GatewayError | None = None) -> None:
        self._producer, self._error = None, error
        self._step()

    def pause(self) -> None:
        self._paused = True
        if self._producer is not None:
            self._producer.pause()

    def resume(self) -> None:
        self._paused = False
        asyncio.get_running_loop().call_soon(self._step)

    def abort(self) -> None:
        self._paused, self._input = True, b""
        if self._producer is not None:
            self._producer.abort()

    def _step(self) -> None:
        if self._paused:
            return
        try:
            output = self._zlib.decompress(self._input, STEP)
        except zlib.error:
            self.response.finish(bad_backend_response("its compression is corrupt"))
            self.abort()
            return
        self._input = self._zlib.unconsumed_tail
        if output:
            self.response.feed(output)
        if self._zlib.eof:
            self.response.finish()
            self.abort()
        elif len(output) == STEP:
            if self._producer is not None:
                self._producer.pause()
            asyncio.get_running_loop().call_soon(self._step)
        elif self._producer is None:
            self.response.finish(self._error or bad_backend_response("it was cut short"))
        elif not self._paused:
            self._producer.resume()
