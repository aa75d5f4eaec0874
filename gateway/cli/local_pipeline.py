"""The gateway's own pipeline without a server, so that commands answer exactly as it would."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gateway.config.schema import Config
from gateway.pipeline.pipeline import Pipeline
from gateway.pipeline.snapshot import Snapshots
from gateway.telemetry.telemetry import Telemetry


@asynccontextmanager
async def local_pipeline(config: Config) -> AsyncIterator[Pipeline]:
    telemetry = Telemetry(access_log=False)
    snapshots = Snapshots(telemetry.metrics)
    try:
        snapshot = await snapshots.build(config)
        try:
            yield Pipeline(snapshot, telemetry)
        finally:
            await snapshot.close()
    finally:
        await snapshots.close()
        await telemetry.close()
