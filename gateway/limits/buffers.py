"""`server.max_buffered`: a bound on the request and answer bytes that one worker holds.

A client may hold three quarters of what the other clients leave free. So one client can use most of an
idle worker, and yet any number of them always leave some room for the next.
"""

from __future__ import annotations

from gateway.core.errors import GatewayError, overloaded

CLIENT_SHARE = 0.75


class BufferUsage:
    """A worker's bytes, in all and for each client that holds any."""

    def __init__(self) -> None:
        self.total = 0
        self.by_client: dict[str, int] = {}


class BufferQuota:
    """One request's bytes. It must be closed."""

    __slots__ = ("_max_buffered", "_size", "_usage", "client")

    def __init__(self, usage: BufferUsage, max_buffered: int) -> None:
        self.client = ""
        """Whose share it counts against. Set it before acquiring anything."""
        self._usage = usage
        self._max_buffered = max_buffered
        self._size = 0

    def acquire(self, size: int) -> None:
        """Call before holding `size` more bytes. Raises `overloaded` if there is no room for them now."""
        usage = self._usage
        own = usage.by_client.get(self.client, 0)
        if own + size <= (self._max_buffered - (usage.total - own)) * CLIENT_SHARE:
            usage.by_client[self.client] = own + size
            usage.total += size
            self._size += size
        elif self._size + size > self._max_buffered * CLIENT_SHARE:
            message = (
                "The request and its answer need more memory than server.max_buffered allows one client."
            )
            raise GatewayError(413, message, code="request_too_large")
        elif size:
            raise overloaded("it has no room for more of this client's data (server.max_buffered)")

    def release(self, size: int) -> None:
        usage = self._usage
        usage.total -= size
        self._size -= size
        if own := usage.by_client.pop(self.client, 0) - size:
            usage.by_client[self.client] = own

    def close(self) -> None:
        self.release(self._size)
