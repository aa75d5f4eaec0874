"""The client's side of a request, as the pipeline sees it, whatever the transport."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Protocol

import msgspec

from gateway.core.errors import GatewayError, unsupported
from gateway.limits.buffers import BufferQuota


class ResponseStream(Protocol):
    """The body of a response whose 200 has been sent."""

    def write(self, data: bytes) -> int:
        """Never waits. Returns the bytes that are queued if the client has fallen behind, or else 0."""

    async def drain(self) -> None:
        """Wait until the client has caught up."""


class Downstream(Protocol):
    """A method that finds the client gone raises `CancelledError`."""

    secret: str | None
    address: str | None
    is_trusted: bool
    """It needs no key, because only its owner can reach the transport."""
    model: str | None
    """The one that the URL names, which goes before the body's."""
    response_id: str | None
    """The stored response that the URL names."""

    @property
    def headers(self) -> Mapping[str, str]:
        """Looked up by their lower-case names."""

    async def read_body(self, limit: int, quota: BufferQuota) -> bytes:
        """The decompressed body, whose bytes have been acquired from `quota`."""

    async def open_stream(self, headers: dict[str, str]) -> ResponseStream: ...

    async def send_all_but_tail(self, headers: dict[str, str], body: bytes) -> bytes:
        """Send a large body except its last bytes, waiting for a slow client. Returns what is unsent."""


class Response(msgspec.Struct):
    """What is left to send when the pipeline has finished."""

    headers: dict[str, str]
    body: bytes
    error: GatewayError | None = None


@dataclass(slots=True)
class InProcessDownstream:
    """A caller that has its body as a value and takes a plain answer, such as a command."""

    body: object
    secret: str | None = None
    address: str | None = None
    is_trusted: bool = False
    headers: Mapping[str, str] = field(default_factory=dict)
    model: str | None = None
    response_id: str | None = None

    async def read_body(self, limit: int, quota: BufferQuota) -> bytes:
        data = msgspec.json.encode(self.body)
        quota.acquire(len(data))
        return data

    async def open_stream(self, headers: dict[str, str]) -> ResponseStream:
        raise unsupported("This caller cannot take a stream.", "stream")

    async def send_all_but_tail(self, headers: dict[str, str], body: bytes) -> bytes:
        return body
