"""The interface to upstream HTTP. A client sends a request and feeds the answer into an `HttpResponse`."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from time import monotonic
from typing import Protocol, TypeAlias

from msgspec import Struct

from gateway.core.errors import GatewayError, backend_timeout, bad_backend_response

Body: TypeAlias = Sequence[bytes | memoryview]
"""A request's body, in pieces, so that an upload is sent from the buffer that it came in."""

MAX_ANSWER = 128 * 2**20
_READ_AHEAD = 2**18
_RELEASE_GRACE = 1.0


def _ignore(value: object) -> None:
    pass


class Timeouts(Struct, frozen=True):
    connect: float = 5.0
    first_byte: float = 600.0
    """From sending the request to the first byte of the answer's body."""
    idle: float = 300.0
    """Between two reads of the body, not counting time paused for a slow client."""


class Server(Struct, frozen=True, cache_hash=True):
    scheme: str
    host: str
    port: int
    address: str | None = None
    """Connect here rather than resolve `host`, which still names the server in `Host` and TLS."""

    @property
    def authority(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return host if self.port == (443 if self.scheme == "https" else 80) else f"{host}:{self.port}"


class HttpRequest(Struct):
    method: str
    server: Server
    path: str
    """With its query, percent-encoded. It is sent exactly so."""
    headers: dict[str, str]
    """Names are lower-case. The client adds `host` and `content-length`."""
    body: Body
    timeouts: Timeouts

    @property
    def url(self) -> str:
        return f"{self.server.scheme}://{self.server.authority}{self.path}"


class HttpClient(Protocol):
    async def send(self, request: HttpRequest) -> HttpResponse:
        """Return once the headers are in. Failures are `GatewayError`s; cancelling closes the socket."""

    async def close(self) -> None: ...


class Producer(Protocol):
    """The connection that feeds a response."""

    def pause(self) -> None: ...

    def resume(self) -> None: ...

    def abort(self) -> None: ...


class HttpResponse:
    """An answer whose body is pushed, so that a stream costs no task switch per chunk.

    The producer calls `feed` and then `finish`. The consumer either awaits `read`, or calls `pipe`
    and at last `close` or `release`.
    """

    __slots__ = (
        "_buffer",
        "_buffered",
        "_error",
        "_last_read",
        "_on_data",
        "_on_end",
        "_paused",
        "_producer",
        "_sent_at",
        "_timeouts",
        "_timer",
        "headers",
        "status",
    )

    def __init__(
        self,
        status: int,
        headers: dict[str, str],
        producer: Producer | None,
        timeouts: Timeouts,
        sent_at: float,
    ) -> None:
        self.status = status
        self.headers = headers
        """Names are lower-case."""
        self._producer = producer
        self._timeouts = timeouts
        self._sent_at = sent_at
        self._last_read: float | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._paused = False
        self._buffer: list[bytes] = []
        self._buffered = 0
        self._error: GatewayError | None = None
        self._on_data: Callable[[bytes], None] | None = None
        self._on_end: Callable[[GatewayError | None], None] | None = None

    @classmethod
    def of(cls, json: bytes) -> HttpResponse:
        """A complete 200, for an adapter that makes its answer itself."""
        response = cls(200, {"content-type": "application/json"}, None, Timeouts(), 0.0)
        response._buffer.append(json)
        return response

    @property
    def known_size(self) -> int:
        """The least that the body's size can be, once `read` has failed."""
        return max(self._buffered, int(self.headers.get("content-length", 0)))

    def feed(self, data: bytes) -> None:
        self._last_read = monotonic()
        if self._on_data is not None:
            self._on_data(data)
        elif self._producer is not None:
            self._buffer.append(data)
            self._buffered += len(data)
            if self._buffered > _READ_AHEAD:
                self.pause()

    def finish(self, error: GatewayError | None = None) -> None:
        if self._producer is None:
            return
        self._producer, self._error = None, error
        on_end = self._on_end
        self._detach()
        if on_end is not None:
            on_end(error)

    async def read(self, limit: int = MAX_ANSWER, *, acquire: Callable[[int], None] = _ignore) -> bytes:
        """`acquire` is told the size of each piece before it is kept, and may refuse it by raising."""
        if self._producer is None and self._error is None and self._buffered <= limit:
            acquire(self._buffered)
            return b"".join(self._buffer)
        body = bytearray()
        ended: asyncio.Future[GatewayError | None] = asyncio.get_running_loop().create_future()

        def on_end(error: GatewayError | None) -> None:
            if not ended.done():
                ended.set_result(error)

        def on_data(data: bytes) -> None:
            try:
                self._buffered = len(body) + len(data)
                if self._buffered > limit:
                    raise bad_backend_response(f"it is larger than {limit} bytes")
                acquire(len(data))
                body.extend(data)
            except GatewayError as error:
                on_end(error)
                self.close()

        try:
            self.pipe(on_data, on_end)
            if error := await ended:
                raise error
        finally:
            self.close()
        return bytes(body)

    def pipe(self, on_data: Callable[[bytes], None], on_end: Callable[[GatewayError | None], None]) -> None:
        """Deliver the body from its start. Neither callback may raise."""
        buffered, self._buffer = b"".join(self._buffer), []
        ended = self._producer is None
        if not ended:
            self._on_data, self._on_end = on_data, on_end
            self._watch(self._time_left())
        was_paused, self._paused = self._paused, False
        if buffered:
            on_data(buffered)
        if ended:
            on_end(self._error)
        elif was_paused and not self._paused and self._producer is not None:
            self._producer.resume()

    def pause(self) -> None:
        if self._producer is not None and not self._paused:
            self._paused = True
            self._producer.pause()

    def resume(self) -> None:
        if self._producer is not None and self._paused:
            self._paused = False
            self._last_read = self._last_read and monotonic()
            self._producer.resume()

    def close(self) -> None:
        """Stop the backend if it is still answering. No callback follows."""
        producer, self._producer = self._producer, None
        self._detach()
        if producer is not None:
            producer.abort()

    def release(self) -> None:
        """Discard the rest. If the backend ends its answer soon, its connection can be reused."""
        if self._producer is not None:
            self._detach()
            self._on_data = _ignore
            self._timer = asyncio.get_running_loop().call_later(_RELEASE_GRACE, self.close)
            self.resume()

    def _detach(self) -> None:
        self._on_data = self._on_end = None
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _time_left(self) -> float:
        if self._paused:
            return self._timeouts.idle
        if self._last_read is None:
            return self._sent_at + self._timeouts.first_byte - monotonic()
        return self._last_read + self._timeouts.idle - monotonic()

    def _watch(self, seconds: float) -> None:
        # One timer that looks at the clock when it fires is far cheaper than a new one per chunk.
        wait = max(min(seconds, self._timeouts.idle), 0.001)
        self._timer = asyncio.get_running_loop().call_later(wait, self._check_deadline)

    def _check_deadline(self) -> None:
        if (seconds := self._time_left()) > 0:
            self._watch(seconds)
            return
        producer = self._producer
        if self._last_read is None:
            self.finish(backend_timeout("first_byte", self._timeouts.first_byte))
        else:
            self.finish(backend_timeout("idle", self._timeouts.idle))
        if producer is not None:
            producer.abort()
