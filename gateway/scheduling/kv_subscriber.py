"""Receives one replica's KV cache events over ZeroMQ, in order.

Each message has a sequence number. After a gap, the missing ones are asked for from the replay socket. A
number that comes again with other content means that the engine has restarted, with an empty cache.
"""

import asyncio
import itertools
import logging
from collections.abc import Collection
from zlib import crc32

import zmq
import zmq.asyncio
from cachetools import FIFOCache

from gateway.backends.base import Backend
from gateway.config.schema import KvEventSettings
from gateway.core.errors import GatewayError
from gateway.scheduling.cache_index import CacheIndex
from gateway.scheduling.kv_events import KvEvents

REPLAY_TIMEOUT = 2.0
MAX_MESSAGE = 16 * 2**20
MAX_QUEUED_MESSAGES = 1000
RETRY_INTERVAL = 2.0

_EVENTS_PER_STEP = 256
"""With a page size of 1, SGLang sends an event for each token."""
_SEQUENCE_BYTES = 8
_END_OF_REPLAY = b"\xff" * _SEQUENCE_BYTES

logger = logging.getLogger(__name__)


async def follow_kv_events(
    backend: Backend,
    host: str,
    settings: KvEventSettings,
    cache: CacheIndex,
    models: Collection[str],
    name: str,
) -> None:
    """`models` are the backend's names for those that are configured on it."""
    try:
        with _connect(zmq.SUB, host, settings.port) as subscription:
            subscription.subscribe(b"")
            events = KvEvents(cache, await _base_model(backend, models))
            await _Subscriber(events, host, settings.replay_port, name).run(subscription)
    except zmq.ZMQError as error:
        logger.warning("The KV events of %s cannot be followed: %s.", name, error)


class _Subscriber:
    def __init__(self, events: KvEvents, host: str, replay_port: int | None, name: str) -> None:
        self._events = events
        self._host = host
        self._replay_port = replay_port
        self._name = name
        self._next = 0
        self._checksums = FIFOCache[int, int](4 * MAX_QUEUED_MESSAGES)
        """Of the latest messages. A replay may deliver some before the subscription does."""
        self._has_warned = False

    async def run(self, subscription: zmq.asyncio.Socket) -> None:
        await self._replay()
        while True:
            frames = await subscription.recv_multipart()
            if len(frames) != 3 or len(frames[1]) != _SEQUENCE_BYTES:
                self._warn()
                continue
            number, payload = int.from_bytes(frames[1]), frames[2]
            if number < self._next and self._checksums.get(number) != crc32(payload):
                self._events.clear()
                self._checksums.clear()
                self._next = 0
            if number > self._next:
                await self._replay()
            await self._apply(number, payload)

    async def _replay(self) -> None:
        """If it fails, the index is wrong about a few blocks until they age out or a request shows it."""
        if self._replay_port is None:
            return
        with _connect(zmq.DEALER, self._host, self._replay_port) as replay:
            await replay.send_multipart([b"", self._next.to_bytes(_SEQUENCE_BYTES)])
            while await replay.poll(int(1000 * REPLAY_TIMEOUT)):
                # Newer engines put the topic before these two.
                *_, number, payload = [b"", *await replay.recv_multipart()]
                if number == _END_OF_REPLAY or len(number) != _SEQUENCE_BYTES:
                    return
                await self._apply(int.from_bytes(number), payload)

    async def _apply(self, number: int, payload: bytes) -> None:
        if number >= self._next:
            self._next, self._checksums[number] = number + 1, crc32(payload)
            for applied, is_readable in enumerate(self._events.apply(payload), 1):
                if not is_readable:
                    self._warn()
                if applied % _EVENTS_PER_STEP == 0:
                    await asyncio.sleep(0)
        await asyncio.sleep(0)  # Receiving does not yield while messages are queued.

    def _warn(self) -> None:
        if not self._has_warned:
            logger.warning("%s sent a KV event that cannot be read. Such events are skipped.", self._name)
        self._has_warned = True


def _connect(kind: int, host: str, port: int) -> zmq.asyncio.Socket:
    """ZeroMQ connects in the background, and again whenever the connection is lost."""
    socket = zmq.asyncio.Context.instance().socket(kind)
    socket.linger, socket.maxmsgsize, socket.rcvhwm = 0, MAX_MESSAGE, MAX_QUEUED_MESSAGES
    socket.tcp_keepalive, socket.tcp_keepalive_idle, socket.ipv6 = 1, 60, ":" in host
    socket.connect(f"tcp://[{host}]:{port}" if ":" in host else f"tcp://{host}:{port}")
    return socket


async def _base_model(backend: Backend, configured: Collection[str]) -> str:
    """Events name an adapter, but not the model itself. This is the name that requests use for that."""
    for attempt in itertools.count():
        try:
            listed = await backend.models() or []
            break
        except GatewayError as error:
            if attempt == 0:
                logger.info(
                    "The KV events of %s wait until it lists its models. %s",
                    backend.name,
                    error.message[:200],
                )
            await asyncio.sleep(RETRY_INTERVAL)
    adapters = {model.id for model in listed if model.is_adapter}
    names = [model.id for model in listed if not model.is_adapter]
    unlisted = sorted(set(configured) - adapters)  # SGLang serves its model under any name.
    return next(iter([name for name in names if name in configured] or unlisted or names), "")
