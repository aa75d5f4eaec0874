"""A backend's replicas, and the background work that keeps the list and their health current."""

from __future__ import annotations

import asyncio
import contextlib
import logging
import random
import socket
from dataclasses import dataclass, field
from functools import partial
from hashlib import blake2b
from time import monotonic

from gateway.backends.base import Backend
from gateway.backends.http_backend import HttpBackend
from gateway.core.errors import GatewayError
from gateway.routing.health import FAILURE_THRESHOLD, Health
from gateway.routing.windows import Windows
from gateway.scheduling.capacity import Capacities, Capacity
from gateway.scheduling.engine_signals import EngineSignals
from gateway.scheduling.replica_state import ReplicaState
from gateway.scheduling.scheduler import Scheduler
from gateway.telemetry.metrics import Metrics

IDLE_PROBE_INTERVAL = 15.0
EJECTED_PROBE_INTERVAL = 1.0
LONGEST_EJECTION = 30.0
PROBE_TIMEOUT = 5.0
DNS_INTERVAL = 5.0

logger = logging.getLogger(__name__)


@dataclass(slots=True, eq=False)
class Replica:
    backend: Backend
    state: ReplicaState
    capacity: Capacity
    health: Health = field(default_factory=Health)
    address: str | None = None
    """Its IP address, if it was found by discovery."""

    @property
    def name(self) -> str:
        return f"{self.backend.name} at {self.address}" if self.address else self.backend.name


class Pool:
    """Outlives a reload that leaves its backend's settings alone, and with it all that it has learned."""

    def __init__(self, backend: Backend, metrics: Metrics, scheduler: Scheduler, has_store: bool) -> None:
        self.backend = backend
        self._scheduler = scheduler
        self._capacities = Capacities(backend, has_store)
        self.replicas = [self._replica(backend, None)]
        """Never empty, and replaced rather than changed."""
        self.windows = Windows(self._any_replica)
        self._metrics = metrics
        backend.repairer.count = partial(metrics.repair, backend.name)
        self._watchers: dict[Replica, asyncio.Task[None]] = {}
        self._signals = EngineSignals()
        self._discovery: asyncio.Task[None] | None = None

    @property
    def is_up(self) -> bool:
        return any(not replica.health.ejected for replica in self.replicas)

    async def start(self) -> None:
        await self.backend.start()
        if self.backend.settings.discover:
            await self._discover()

    def watch(self, signals: EngineSignals) -> None:
        """`signals` says which of the engines' own signals the configuration has a use for."""
        if signals != self._signals:
            self._signals = signals
            self._adopt([])
        self._adopt(self.replicas)
        if self.backend.settings.discover and self._discovery is None:
            self._discovery = asyncio.create_task(self._keep_discovering())

    def unwatch(self) -> None:
        for task in (*self._watchers.values(), *self.windows.lookups, self._discovery):
            if task is not None:
                task.cancel()

    def _replica(self, backend: Backend, address: str | None) -> Replica:
        # A digest, because the id goes to the store and a URL can hold a credential.
        place = f"{backend.name} {backend.settings.url} {address}".encode(errors="replace")
        state = self._scheduler.replica(blake2b(place, digest_size=8).hexdigest())
        return Replica(backend, state, self._capacities.of(address), address=address)

    def _any_replica(self) -> Backend:
        healthy = [replica for replica in self.replicas if not replica.health.ejected]
        return random.choice(healthy or self.replicas).backend

    async def _keep_discovering(self) -> None:
        while True:
            await asyncio.sleep(DNS_INTERVAL)
            before = self.replicas
            await self._discover()
            self._adopt(self.replicas)
            if self.replicas != before:
                self._scheduler.wake([replica.state for replica in before])

    async def _discover(self) -> None:
        backend = self.backend
        assert isinstance(backend, HttpBackend)  # The configuration refuses `discover` for any other.
        server = backend.client.server
        try:
            async with asyncio.timeout(backend.settings.timeouts.connect):
                loop = asyncio.get_running_loop()
                records = await loop.getaddrinfo(server.host, server.port, type=socket.SOCK_STREAM)
        except OSError:
            return  # The last known replicas are a better guess than none.
        known = {replica.address: replica for replica in self.replicas}
        # A dual-stack service lists each pod twice. The resolver puts the family that it prefers first.
        addresses = sorted({str(record[4][0]) for record in records if record[0] == records[0][0]})
        found = [known.get(ip) or self._replica(backend.at(ip), ip) for ip in addresses]
        self.replicas = found or self.replicas

    def _adopt(self, replicas: list[Replica]) -> None:
        for gone in self._watchers.keys() - replicas:
            self._watchers.pop(gone).cancel()
        for new in set(replicas) - self._watchers.keys():
            self._watchers[new] = asyncio.create_task(self._watch_replica(new))
        self._metrics.backend_up(self.backend.name, self.is_up)

    async def _watch_replica(self, replica: Replica) -> None:
        signals = self._signals.follow(replica.backend, replica.address, replica.state, replica.name)
        await asyncio.gather(self._watch_health(replica), signals)

    async def _watch_health(self, replica: Replica) -> None:
        while True:
            await _until_ejected(replica)
            logger.warning("The backend %s is failing. It gets requests only as a last resort.", replica.name)
            self._metrics.backend_up(self.backend.name, self.is_up)
            await _until_readmitted(replica)
            logger.info("The backend %s answers again.", replica.name)
            self._metrics.backend_up(self.backend.name, self.is_up)
            self.windows.refresh()
            self._scheduler.wake()


async def _until_ejected(replica: Replica) -> None:
    """Probes decide about suspect failures, and find a dead server while no request does."""
    health = replica.health
    while not health.ejected:
        if health.suspect_failures < FAILURE_THRESHOLD:
            await _changes_within(health, IDLE_PROBE_INTERVAL)
        asked = monotonic()
        if not health.ejected and (
            health.suspect_failures >= FAILURE_THRESHOLD or asked - health.last_success > IDLE_PROBE_INTERVAL
        ):
            health.suspect_failures = 0
            if not await _answers_probe(replica) and health.last_success < asked:
                health.eject()


async def _until_readmitted(replica: Replica) -> None:
    health = replica.health
    wait = min(EJECTED_PROBE_INTERVAL * 2 ** min(health.ejections, 10), LONGEST_EJECTION)
    while health.ejected:
        await _changes_within(health, wait)
        if health.ejected and await _answers_probe(replica) and health.ejected:
            health.readmit()
        wait = EJECTED_PROBE_INTERVAL


async def _changes_within(health: Health, seconds: float) -> None:
    health.changed.clear()
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await health.changed.wait()


async def _answers_probe(replica: Replica) -> bool:
    failure = None
    try:
        async with asyncio.timeout(PROBE_TIMEOUT):
            await replica.backend.probe()
    except GatewayError as error:
        failure = replica.backend.redact(error)
    except TimeoutError:
        failure = GatewayError(504, f"A probe got no answer in {PROBE_TIMEOUT:g} s.", code="backend_timeout")
    replica.health.history.record_probe(failure)
    return failure is None
