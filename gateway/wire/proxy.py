"""HTTP proxies: choosing one for a server, and opening a tunnel through it."""

import asyncio
import re
from base64 import b64encode
from urllib.parse import unquote_to_bytes
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from msgspec import Struct
from yarl import URL

from gateway.core.errors import backend_unreachable
from gateway.wire.http import Server


class Proxy(Struct, frozen=True):
    server: Server
    headers: dict[str, str]
    """`Proxy-Authorization`, if the proxy's URL has a user or password."""


def find_proxy(proxies: dict[str, str], server: Server) -> Proxy | None:
    """`proxies` is the result of urllib's `getproxies_environment`."""
    text = proxies.get(server.scheme) or proxies.get("all")
    if text is None or proxy_bypass_environment(f"{server.host}:{server.port}", proxies):
        return None
    try:
        url = URL(text if "://" in text else f"http://{text}")
    except ValueError:
        url = URL()
    if url.scheme not in ("http", "https") or not url.raw_host or not url.port:
        raise backend_unreachable("the proxy variable does not hold an http:// or https:// URL")
    headers = {}
    if url.raw_user or url.raw_password:
        credentials = unquote_to_bytes(f"{url.raw_user or ''}:{url.raw_password or ''}")
        headers["proxy-authorization"] = f"Basic {b64encode(credentials).decode()}"
    return Proxy(Server(url.scheme, url.raw_host, url.port), headers)


def destination(server: Server) -> str:
    """The `host:port` that a proxy is asked to connect to."""
    host = server.address or server.host
    return f"[{host}]:{server.port}" if ":" in host else f"{host}:{server.port}"


async def open_tunnel(transport: asyncio.Transport, proxy: Proxy, server: Server) -> None:
    if transport.is_closing():
        raise ConnectionResetError
    reader = asyncio.StreamReader()
    transport.set_protocol(asyncio.StreamReaderProtocol(reader))
    headers = {"host": destination(server), **proxy.headers}
    lines = [f"CONNECT {destination(server)} HTTP/1.1", *map(": ".join, headers.items())]
    transport.write(("\r\n".join(lines) + "\r\n\r\n").encode())
    try:
        head = await reader.readuntil(b"\r\n\r\n")
    except (asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        head = b""
    if not (status := re.match(rb"HTTP/1\.[01] (\d{3})", head)):
        raise backend_unreachable("the proxy gave no valid answer")
    if not status[1].startswith(b"2"):
        raise backend_unreachable(f"the proxy answered {int(status[1])}")
