"""Opens a connection to a backend: DNS, TCP, a proxy's tunnel and TLS."""

import asyncio
import errno
import os
import socket
import ssl
from contextlib import suppress
from functools import lru_cache

from gateway.core.errors import GatewayError, backend_timeout, backend_unreachable, overloaded
from gateway.wire.dns import resolve
from gateway.wire.http import Server
from gateway.wire.proxy import Proxy, open_tunnel

KEEPALIVE_SECONDS = 60
"""A NAT drops a flow that is quiet for a few minutes, and a long answer can take that long to begin."""
MIN_ADDRESS_TIMEOUT = 2.0

_OUT_OF_RESOURCES = {errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM, errno.EAGAIN}
_TCP_KEEPIDLE = getattr(socket, "TCP_KEEPIDLE", None) or vars(socket)["TCP_KEEPALIVE"]  # macOS's name.
_CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


class Connector:
    def __init__(self) -> None:
        self._tls: ssl.SSLContext | None = None
        self._loading = asyncio.Lock()

    async def connect(self, server: Server, proxy: Proxy | None, timeout: float) -> asyncio.Transport:
        """A transport that is ready for a request. Failures are `GatewayError`s."""
        first_hop = proxy.server if proxy else server
        transport, has_reached_first_hop = None, False
        try:
            if "https" in (server.scheme, first_hop.scheme):
                await self._load_certificates()
            async with asyncio.timeout(timeout):
                transport = await _connect_tcp(first_hop, timeout)
                transport = await self._secure(transport, first_hop)
                has_reached_first_hop = True
                if proxy and server.scheme == "https":
                    await open_tunnel(transport, proxy, server)
                    transport = await self._secure(transport, server)
            return transport
        except BaseException as error:
            if transport is not None:
                transport.abort()
            if isinstance(error, OSError):
                raise _connect_error(error, timeout, bool(proxy) and not has_reached_first_hop) from None
            raise

    async def _load_certificates(self) -> None:
        async with self._loading:
            if self._tls is None:  # Reading the system's certificates takes tens of milliseconds.
                self._tls = await asyncio.to_thread(_tls_context, *map(os.environ.get, _CA_VARIABLES))

    async def _secure(self, transport: asyncio.Transport, server: Server) -> asyncio.Transport:
        if server.scheme != "https":
            return transport
        if transport.is_closing():
            raise ConnectionResetError
        assert self._tls is not None
        loop = asyncio.get_running_loop()
        secured = await loop.start_tls(transport, asyncio.Protocol(), self._tls, server_hostname=server.host)
        if secured is None:
            raise ConnectionResetError
        return secured


async def _connect_tcp(server: Server, timeout: float) -> asyncio.Transport:
    """Tries each address in turn. They share the timeout, so that a silent one does not use all of it."""
    *others, last = await resolve(server.address or server.host, server.port)
    for address in others:
        try:
            async with asyncio.timeout(max(timeout / (len(others) + 1), MIN_ADDRESS_TIMEOUT)):
                return await _connect_address(address, server.port)
        except OSError as error:
            if error.errno in _OUT_OF_RESOURCES:
                raise
    return await _connect_address(last, server.port)


async def _connect_address(address: str, port: int) -> asyncio.Transport:
    try:
        transport, _ = await asyncio.get_running_loop().create_connection(asyncio.Protocol, address, port)
    except OSError as error:
        # With IPv6, the same error may only mean that this machine has no IPv6 address.
        if error.errno == errno.EADDRNOTAVAIL and ":" not in address:
            raise overloaded("it has no local port left to connect from") from None
        raise
    with suppress(OSError):  # The server may have closed the connection already.
        if sock := transport.get_extra_info("socket"):
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            sock.setsockopt(socket.IPPROTO_TCP, _TCP_KEEPIDLE, KEEPALIVE_SECONDS)
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, KEEPALIVE_SECONDS)
    return transport


@lru_cache(1)
def _tls_context(file: str | None, folder: str | None, *bundles: str | None) -> ssl.SSLContext:
    """OpenSSL reads `file` and `folder` from the environment. They are arguments only for the cache's key."""
    # With no file descriptor left, OpenSSL would silently load no certificates. This raises instead.
    socket.socket().close()
    context = ssl.create_default_context()
    for name, bundle in zip(_CA_VARIABLES[2:], bundles, strict=True):
        try:
            if bundle:
                context.load_verify_locations(**{"capath" if os.path.isdir(bundle) else "cafile": bundle})
        except OSError:
            raise backend_unreachable(f"the certificates that {name} names cannot be read") from None
    return context


def _connect_error(error: OSError, timeout: float, at_proxy: bool) -> GatewayError:
    """The message names the cause but not the address, which clients must not learn."""
    match error:
        case TimeoutError():
            return backend_timeout("connect", timeout)
        case ssl.SSLCertVerificationError():
            cause = f"its TLS certificate was refused ({error.verify_message.split(',')[0]})"
        case ssl.SSLError():
            cause = "the TLS handshake failed"
        case socket.gaierror():
            cause = "its host name does not resolve"
        case _:
            cause = os.strerror(error.errno).lower() if error.errno else "the connection failed"
            if error.errno in _OUT_OF_RESOURCES:
                return overloaded(f"it cannot open another connection ({cause})")
    return backend_unreachable(f"the connection to the proxy failed: {cause}" if at_proxy else cause)
