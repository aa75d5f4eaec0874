"""Carries the messages of `peers.py` through one Redis stream, off every request's path.

A process that starts reads the stream from its beginning, and so knows the caches' recent contents at once.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

from redis.asyncio import Redis
from redis.exceptions import RedisError

from gateway.limits.redis_connection import address_of, connection_pool
from gateway.limits.redis_report import FORMAT
from gateway.scheduling.peers import HEARTBEAT_INTERVAL, Peers, QueueHead

STREAM = f"{FORMAT}:scheduling"
MAX_MESSAGES = 4096
STREAM_TTL = 3600
SEND_INTERVAL = 0.02
"""The least time between two messages. What happens meanwhile goes into the next."""
TIMEOUT = 3.0
RETRY_INTERVAL = 0.5

_FIELD = b"message"

logger = logging.getLogger(__name__)


class Sharing:
    def __init__(self, url: str, peers: Peers, heads: Callable[[], Mapping[int, QueueHead]]) -> None:
        self._redis = Redis.from_pool(connection_pool(url))
        self._peers = peers
        self._heads = heads
        self._last_read = b"0"
        self._is_down = False
        self._has_news = asyncio.Event()
        peers.on_news = self._has_news.set
        self._task = asyncio.create_task(self._run())

    async def close(self) -> None:
        """Sends the last news first, so that peers need not wait to find this process gone."""
        self._task.cancel()
        await asyncio.wait([self._task])
        if self._peers.is_connected:
            with contextlib.suppress(RedisError, OSError):
                await self._send()
        self._peers.disconnect()
        await self._redis.aclose()

    async def _run(self) -> None:
        address = address_of(self._redis.connection_pool)
        while True:
            try:
                await self._send()
                self._peers.connect()
                if self._is_down:
                    logger.info("Scheduling is shared through the store at %s again.", address)
                self._is_down = False
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(self._keep_sending())
                    tasks.create_task(self._keep_reading())
            except* Exception as errors:
                self._peers.disconnect()
                if not self._is_down:
                    cause = errors.exceptions[0]
                    message = "Scheduling cannot be shared through the store at %s (%s). It goes on without."
                    is_bug = not isinstance(cause, RedisError | OSError)
                    logger.warning(message, address, str(cause) or "no answer", exc_info=is_bug)
                self._is_down = True
            self._peers.forget_silent(monotonic())
            await asyncio.sleep(RETRY_INTERVAL)

    async def _keep_sending(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(HEARTBEAT_INTERVAL):
                    await self._has_news.wait()
            if self._has_news.is_set() or self._peers.has_running or self._heads():
                self._has_news.clear()
                await self._send()
                await asyncio.sleep(SEND_INTERVAL)

    async def _send(self) -> None:
        commands = self._redis.pipeline(transaction=False)
        for message in self._peers.take_messages(self._heads(), monotonic()):
            commands.xadd(STREAM, {_FIELD: message}, maxlen=MAX_MESSAGES)
        commands.expire(STREAM, STREAM_TTL)
        async with asyncio.timeout(TIMEOUT):
            await commands.execute()

    async def _keep_reading(self) -> None:
        while True:
            async with asyncio.timeout(1 + TIMEOUT):
                streams: Any = await self._redis.xread({STREAM: self._last_read}, count=16, block=1000)
            for _, entries in streams:
                for self._last_read, fields in entries:
                    self._peers.receive(fields.get(_FIELD, b""), monotonic())
            self._peers.forget_silent(monotonic())
