"""Resolves host names with the system's resolver.

`getaddrinfo` blocks and cannot be cancelled, so in a thread pool one hanging name would take every thread.
Here each host has at most one look-up at a time, on its own thread, and all callers wait for that one.
The number of threads is therefore bounded by the number of hosts in the configuration.
"""

import asyncio
import errno
import socket
from contextlib import suppress
from ipaddress import ip_address
from threading import Thread

# The loop is part of the key because a future belongs to one loop.
_lookups: dict[tuple[asyncio.AbstractEventLoop, str], asyncio.Future[list[str] | OSError]] = {}


async def resolve(host: str, port: int) -> list[str]:
    """The host's addresses, in the resolver's order. Raises `OSError`. The caller sets the timeout."""
    with suppress(ValueError):
        return [str(ip_address(host))]
    loop = asyncio.get_running_loop()
    if (lookup := _lookups.get((loop, host))) is None:
        lookup = _lookups[loop, host] = loop.create_future()
        try:
            Thread(target=_run, args=(loop, host, port), name=f"dns {host}", daemon=True).start()
        except RuntimeError:
            _lookups.pop((loop, host)).set_result(OSError(errno.EAGAIN, "no thread could be started"))
    await asyncio.wait([lookup])  # A plain await would cancel the shared look-up when one caller gives up.
    if isinstance(result := lookup.result(), OSError):
        raise type(result)(*result.args)  # A shared exception would collect every caller's traceback.
    return list(result)


def _run(loop: asyncio.AbstractEventLoop, host: str, port: int) -> None:
    result: list[str] | OSError
    try:
        result = _addresses(host, port)
    except OSError as error:
        result = error
    with suppress(RuntimeError):  # The loop has closed.
        loop.call_soon_threadsafe(_lookups.pop((loop, host)).set_result, result)


def _addresses(host: str, port: int) -> list[str]:
    try:
        records = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    except ValueError:  # A malformed name, such as a..b.
        raise socket.gaierror(socket.EAI_NONAME, "not a valid host name") from None
    except socket.gaierror:
        # With no file descriptor left, glibc may report an unknown name. This raises the real cause.
        socket.socket().close()
        raise
    return list(dict.fromkeys(str(record[4][0]) for record in records))
