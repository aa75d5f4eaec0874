"""Keeping client connections within the process's limit on open files.

Clients may use half of the files, so that each request has one left for its backend. When that half is
full, a new connection replaces the one that has been idle longest. A connection is idle while the gateway
waits for its client: before a request, between requests, or between the pieces of a body.

Only seven eighths of the connections may run a request at once. The rest are kept for probes, and for
answering further requests with 503.
"""

from __future__ import annotations

import resource
from collections import OrderedDict
from collections.abc import Iterable
from time import monotonic

from aiohttp import web

from gateway.core.errors import overloaded

RESERVED_FILES = 64
"""For listeners, logs, the store and the files that a reload reads."""
REQUEST_SHARE = 7 / 8
MIN_IDLE_TIME = 0.5
"""Seconds. A connection that is newer than this is probably about to send its request."""


class ConnectionLimiter:
    def __init__(self) -> None:
        open_files, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
        self._max_connections = max(open_files - RESERVED_FILES, 8) // 2
        self.max_requests = int(self._max_connections * REQUEST_SHARE)
        self._last_active: OrderedDict[web.RequestHandler, float] = OrderedDict()
        """Every open connection, least recently active first."""
        self._requests: dict[web.RequestHandler, web.BaseRequest] = {}

    def add(self, connection: web.RequestHandler) -> None:
        self._last_active[connection] = monotonic()

    def remove(self, connection: web.RequestHandler) -> None:
        self._last_active.pop(connection, None)

    def make_room(self, handshakes: int = 0) -> bool:
        """Whether another connection may be accepted, after closing an idle one if need be."""
        return len(self._last_active) + handshakes < self._max_connections or self.close_idle()

    def close_idle(self) -> bool:
        """Close the connection that has been idle longest, and an upload last. False if there is none."""
        without_request = (each for each in self._last_active if each not in self._requests)
        return self._close_first_idle(without_request) or self._close_first_idle(self._last_active)

    def begin_request(self, request: web.BaseRequest) -> None:
        """At the limit on requests, close an unfinished upload, or else raise `overloaded`."""
        if len(self._requests) >= self.max_requests and not self._close_first_idle(self._requests):
            raise overloaded("it has reached its limit on open files")
        self._requests[connection := request.protocol] = request
        self.mark_active(connection)

    def end_request(self, request: web.BaseRequest) -> None:
        self._requests.pop(connection := request.protocol, None)
        self.mark_active(connection)

    def mark_active(self, connection: web.RequestHandler) -> None:
        if connection in self._last_active:
            self._last_active[connection] = monotonic()
            self._last_active.move_to_end(connection)

    def _close_first_idle(self, oldest_first: Iterable[web.RequestHandler]) -> bool:
        for connection in oldest_first:
            request = self._requests.get(connection)
            if connection.transport is None or (request is not None and request.content.is_eof()):
                continue
            if monotonic() - self._last_active[connection] < MIN_IDLE_TIME:
                break
            connection.transport.abort()
            self._requests.pop(connection, None)
            self.remove(connection)
            return True
        return False
