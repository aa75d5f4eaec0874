"""Listening sockets. The supervisor opens them, so they stay open while a worker is replaced."""

import os
import socket
import sys
from dataclasses import dataclass

from gateway.config.schema import ServerSettings
from gateway.core.errors import RunError

BACKLOG = 4096
STALLED_READER_TIMEOUT = 600
"""Seconds until the kernel drops a client that has stopped reading, which frees its backend."""


@dataclass(frozen=True)
class Listeners:
    main: socket.socket
    admin: socket.socket | None

    @property
    def port(self) -> int:
        return int(self.main.getsockname()[1])


def open_listeners(settings: ServerSettings, workers: int = 1) -> list[Listeners]:
    """One set per worker."""
    admin = None if settings.admin_port is None else _listen(settings.admin_host, settings.admin_port)
    main = _listen(settings.host, settings.port)
    if workers == 1 or sys.platform != "linux":
        return [Listeners(main, admin)] * workers
    # On one shared socket, a single worker takes most of a burst. With a socket each, Linux spreads them.
    # Each port is first bound without SO_REUSEPORT, which fails if another gateway is using it.
    if settings.grpc is not None and not settings.grpc.startswith("unix:"):
        host, _, grpc_port = settings.grpc.rpartition(":")
        _listen(host.strip("[]"), int(grpc_port)).close()
    port = main.getsockname()[1]
    main.close()
    return [Listeners(_listen(settings.host, port, reuse_port=True), admin) for _ in range(workers)]


def _listen(host: str, port: int, reuse_port: bool = False) -> socket.socket:
    try:
        listener = socket.create_server(
            (host, port),
            family=socket.AF_INET6 if ":" in host else socket.AF_INET,
            dualstack_ipv6=host == "::",
            backlog=BACKLOG,
            reuse_port=reuse_port,
        )
    except OSError as error:
        reason = os.strerror(error.errno).lower() if error.errno and error.errno > 0 else "no such address"
        raise RunError(f"Cannot listen on {host}:{port}: {reason}.") from None
    if sys.platform == "linux":
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_READER_TIMEOUT * 1000)
    return listener
