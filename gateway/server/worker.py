"""Running a service in this process until a signal ends it."""

import asyncio
import logging
import resource
import signal
import sys
from collections.abc import Callable

import uvloop

from gateway.config.schema import Config
from gateway.server.memory import freeze_startup_objects
from gateway.server.reloading import ConfigSource, watch
from gateway.server.service import Service

SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)

logger = logging.getLogger(__name__)


def run_worker(create: Callable[[], Service], source: ConfigSource, report: Callable[[Config], None]) -> None:
    """Calls `report` with each configuration that is applied. Raises `SetupError` if the start fails."""
    _raise_open_file_limit()
    # A thread that counts a large prompt then hands the interpreter back sooner than every 5 ms.
    sys.setswitchinterval(0.0005)
    uvloop.run(_run(create(), source, report))


async def _run(service: Service, source: ConfigSource, report: Callable[[Config], None]) -> None:
    loop, sighup = asyncio.get_running_loop(), asyncio.Event()

    async def serve() -> None:
        await service.start()
        freeze_startup_objects()
        report(service.config)
        async for config in watch(service, source, sighup):
            report(config)

    serving = asyncio.create_task(serve())
    loop.add_signal_handler(signal.SIGTERM, serving.cancel)
    loop.add_signal_handler(signal.SIGINT, serving.cancel)
    loop.add_signal_handler(signal.SIGHUP, sighup.set)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, SIGNALS)
    try:
        await serving
    except asyncio.CancelledError:
        logger.info("Stopping. Requests under way have %g s to finish.", service.config.server.drain)
        loop.add_signal_handler(signal.SIGINT, service.interrupt)
    finally:
        await service.stop(service.config.server.drain)


def _raise_open_file_limit() -> None:
    """Each stream takes two files, and the usual soft limit is only 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2**20)), hard))
    except (OSError, ValueError):
        logger.debug("The limit of %d open files could not be raised.", soft)
