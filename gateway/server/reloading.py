"""Where a running gateway's next configuration comes from."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Mapping
from pathlib import Path
from typing import Any

from gateway.config.loading import load_config
from gateway.config.schema import Config
from gateway.core.errors import SetupError
from gateway.server.service import Service

POLL_INTERVAL = 0.5
FIXED_AT_START = ("host", "port", "workers", "admin_host", "admin_port", "grpc")

logger = logging.getLogger(__name__)


class ConfigSource:
    """A YAML file and the flags that beat it.

    Changes are seen by content, which also catches a swapped symlink, as in a Kubernetes ConfigMap.
    """

    def __init__(self, path: Path | None, flags: Mapping[str, Any]) -> None:
        self._path = path
        self._flags = flags
        self._loaded = self._seen = self._content()

    def read(self, flags: Mapping[str, Any]) -> Config:
        assert self._path is not None
        return load_config(self._path, flags)

    def first(self) -> Config:
        return self.read(self._flags)

    async def has_changed(self) -> bool:
        # Only once it reads the same twice, since half a file can be a valid one.
        before, self._seen = self._seen, await asyncio.to_thread(self._content)
        return self._seen == before != self._loaded

    def forget(self) -> None:
        """For a new worker, whose configuration may not be what the file held at the start."""
        self._loaded = None

    def next(self, running: Config) -> Config:
        self._loaded = self._content()
        config = self.read(self._flags)
        fixed = {name: getattr(running.server, name) for name in FIXED_AT_START}
        changed = [name for name, value in fixed.items() if getattr(config.server, name) != value]
        if not changed:
            return config
        logger.warning("A change to server.%s needs a restart.", ", server.".join(changed))
        # Checked again as it will really run: removing the keys is not safe on the old host.
        return self.read({**self._flags, **fixed})

    def _content(self) -> bytes | None:
        try:
            return self._path.read_bytes() if self._path else None
        except OSError:
            return None


async def reloads(service: Service, source: ConfigSource, asked: asyncio.Event) -> AsyncIterator[Config]:
    """Reload whenever the source changes or `asked` is set, and yield each configuration that took."""
    while True:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL_INTERVAL):
                await asked.wait()
        if not (asked.is_set() or await source.has_changed()):
            continue
        asked.clear()
        try:
            await service.reload(await asyncio.to_thread(source.next, service.config))
        except SetupError as error:
            logger.error("The configuration was not reloaded, and the last good one stays.\n%s", error)
        except Exception:
            logger.exception("The configuration was not reloaded, and the last good one stays.")
        else:
            logger.info("The configuration was reloaded.")
            yield service.config
