"""The connection to Redis, which runs scripts and gives up quickly."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from functools import cache
from hashlib import sha1
from importlib.resources import files

from redis import exceptions
from redis.asyncio import ConnectionPool

from gateway.core.errors import SetupError

SCRIPT = files(__package__).joinpath("sync.lua").read_text()

TIMEOUT = 1.0
_TICKS = 10
"""The timeout is counted in this many steps, so that a stalled event loop is not taken for an outage."""


class StoreError(Exception):
    """The store timed out or sent an error. Unlike a `ConnectionError`, it is not retried at once."""


def connection_pool(url: str) -> ConnectionPool:
    """A pool is redis-py's way to read a URL. Its timeouts are off, as they would count a stalled loop."""
    return ConnectionPool.from_url(url, protocol=2, socket_timeout=None, socket_connect_timeout=None)


def address_of(pool: ConnectionPool) -> str:
    """For logs, without the URL's password."""
    where = pool.connection_kwargs
    return where.get("path") or f"{where.get('host', 'localhost')}:{where.get('port', 6379)}"


class RedisConnection:
    """For one caller at a time."""

    def __init__(self, url: str) -> None:
        try:
            pool = connection_pool(url)
            self._connection = pool.make_connection()  # type: ignore[no-untyped-call]
        except (ValueError, TypeError, exceptions.RedisError):
            # The library's message may quote a part of the password.
            raise SetupError(
                "store.url has an option that redis-py does not accept. "
                "If its password holds any of / ? # @, percent-encode them."
            ) from None
        self.address = address_of(pool)

    async def sync(self, keys: Sequence[str], argument: bytes) -> bytes:
        return await self.run(SCRIPT, keys, argument)

    async def run(self, script: str, keys: Sequence[str], argument: bytes) -> bytes:
        exchange = asyncio.create_task(self._exchange(script, (len(keys), *keys, argument)))
        try:
            for _ in range(_TICKS):
                if (await asyncio.wait([exchange], timeout=TIMEOUT / _TICKS))[0]:
                    return exchange.result()
        finally:
            exchange.cancel()
        await asyncio.gather(exchange, return_exceptions=True)
        raise StoreError(f"no answer within {TIMEOUT:g} s")

    async def close(self) -> None:
        await self._connection.disconnect(nowait=True)

    async def _exchange(self, script: str, arguments: Sequence[object]) -> bytes:
        try:
            try:
                return await self._send("EVALSHA", _digest(script), *arguments)
            except exceptions.NoScriptError:  # A store forgets its scripts when it restarts or fails over.
                return await self._send("EVAL", script, *arguments)
        except BaseException as error:
            # Replies may be left unread, and after a failover the host's name leads elsewhere.
            await self.close()
            if isinstance(error, exceptions.ConnectionError | OSError):
                raise ConnectionError(str(error)) from None
            if isinstance(error, exceptions.RedisError):
                raise StoreError(str(error)) from None
            raise

    async def _send(self, *command: object) -> bytes:
        await self._connection.send_command(*command)
        reply: bytes = await self._connection.read_response()
        return reply


@cache
def _digest(script: str) -> str:
    return sha1(script.encode(), usedforsecurity=False).hexdigest()
