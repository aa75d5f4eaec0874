"""What one worker runs: its servers and its pipeline, with their start, reload and drain."""

from __future__ import annotations

import asyncio
import time
from pathlib import Path
from typing import TYPE_CHECKING

from gateway.config.schema import Config
from gateway.core.extras import require_extra
from gateway.pipeline.pipeline import Pipeline
from gateway.pipeline.snapshot import Snapshot, Snapshots
from gateway.server.connections import ConnectionLimiter
from gateway.server.http_handler import HttpHandler
from gateway.server.http_server import LAST_WRITES_TIMEOUT, HttpServer
from gateway.server.sockets import Listeners, open_listeners
from gateway.server.tls import Certificate
from gateway.telemetry.telemetry import Telemetry

if TYPE_CHECKING:
    from gateway.server.grpc_service import GrpcService
    from gateway.storage.storage import Storage


class Service:
    def __init__(
        self,
        config: Config,
        listeners: Listeners | None = None,
        *,
        metrics_dir: Path | None = None,
        is_first_worker: bool = True,
    ) -> None:
        self.config = config
        self._listeners = listeners or open_listeners(config.server)[0]
        self.port = self._listeners.port
        self._is_first_worker = is_first_worker
        self._telemetry = Telemetry(access_log=config.server.access_log, shared_dir=metrics_dir)
        self.metrics = self._telemetry.metrics
        self._storage = _open_storage(config, self._telemetry)
        self._snapshots = Snapshots(self.metrics, self._storage)
        self._limiter = ConnectionLimiter()
        self._http = HttpHandler(config.server.host, self._limiter)
        self._pipeline: Pipeline | None = None
        self._grpc: GrpcService | None = None
        self._renewing: asyncio.Task[None] | None = None
        self._servers: list[HttpServer] = []
        self._closing_snapshots: set[asyncio.Task[None]] = set()

    async def start(self) -> None:
        """Call `stop` afterwards, even if this fails."""
        main, admin = self._listeners.main, self._listeners.admin
        certificate = Certificate(self.config.server.tls) if self.config.server.tls else None
        self._renewing = asyncio.create_task(certificate.follow()) if certificate else None
        routes = self._http.main_routes(admin is None, self._storage)
        self._servers = [HttpServer(routes, main, self._limiter, certificate)]
        if admin is not None:
            self._servers.append(HttpServer(self._http.admin_routes(self.metrics), admin, self._limiter))
        for server in self._servers:
            server.start()
        await self._telemetry.start()
        if self._storage is not None:
            await self._storage.start()
        snapshot = await self._snapshots.build(self.config)
        self._pipeline = Pipeline(snapshot, self._telemetry, self._limiter.max_requests)
        await self._snapshots.activate(snapshot)
        await self._start_grpc(self._pipeline)
        self._http.open(self._pipeline)

    async def reload(self, config: Config) -> None:
        """Serve new requests from `config`. If this raises `SetupError`, nothing has changed."""
        assert self._pipeline is not None
        old = self._pipeline.snapshot
        new = self._pipeline.snapshot = await self._snapshots.build(config, old)
        self.config = config
        self._telemetry.access_log = config.server.access_log
        if self._storage is not None and config.database is not None:
            self._storage.keep_requests = config.database.keep_requests
        for name, pool in old.pools.items():
            if new.pools.get(name) is not pool:
                pool.unwatch()
            if name not in new.pools:
                self.metrics.forget_backend(name)
        closing = asyncio.create_task(self._close_when_unused(old, new))
        self._closing_snapshots.add(closing)
        closing.add_done_callback(self._closing_snapshots.discard)
        await self._snapshots.activate(new)

    async def stop(self, drain: float) -> None:
        """Refuse new requests, give those under way `drain` seconds, and end the rest with an error."""
        self._http.drain()
        deadline = time.monotonic() + drain
        if self._pipeline is not None:
            grpc_stopped = self._grpc.stop(drain) if self._grpc else asyncio.sleep(0)
            await asyncio.gather(self._wait_for_requests(drain), grpc_stopped)
            self.interrupt()
            await self._wait_for_requests(LAST_WRITES_TIMEOUT)
        for server in self._servers:
            await server.stop(deadline - time.monotonic())
        if self._pipeline is not None:
            await self._pipeline.snapshot.close()
        await asyncio.gather(*self._closing_snapshots)
        if self._renewing is not None:
            self._renewing.cancel()
        await self._snapshots.close()
        if self._storage is not None:
            await self._storage.close()
        await self._telemetry.close()

    def interrupt(self) -> None:
        """End the running requests now, without waiting for the drain."""
        if self._pipeline is not None:
            self._pipeline.interrupt()

    async def _start_grpc(self, pipeline: Pipeline) -> None:
        address = self.config.server.grpc
        # Workers can share a TCP port, but not a unix socket.
        if address is not None and (self._is_first_worker or not address.startswith("unix:")):
            require_extra("grpc", "grpc", "google.protobuf")
            from gateway.server.grpc_service import GrpcService

            service = GrpcService(pipeline, address)
            await service.start()
            self._grpc = service

    async def _wait_for_requests(self, timeout: float | None) -> None:
        """Wait for the requests that are under way now."""
        if self._pipeline is not None and self._pipeline.active:
            await asyncio.wait(set(self._pipeline.active), timeout=timeout)

    async def _close_when_unused(self, old: Snapshot, new: Snapshot) -> None:
        await self._wait_for_requests(None)
        await old.close(new)


def _open_storage(config: Config, telemetry: Telemetry) -> Storage | None:
    if config.database is None:
        return None
    from gateway.storage.storage import Storage

    storage = Storage(config.database, telemetry.metrics)
    telemetry.ledger = storage.ledger.add
    return storage
