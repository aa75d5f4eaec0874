"""Reloading the configuration when its file changes, or on SIGHUP."""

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
    """A YAML file and the flags that override it.

    Changes are detected by content, which also catches a swapped symlink, as in a Kubernetes ConfigMap.
    """

    def __init__(self, path: Path | None, flags: Mapping[str, Any]) -> None:
        self._path = path
        self._flags = flags
        self._loaded = self._seen = self._content()

    def read(self, flags: Mapping[str, Any]) -> Config:
        assert self._path is not None
        return load_config(self._path, flags)

    def load(self) -> Config:
        return self.read(self._flags)

    async def has_changed(self) -> bool:
        # The file must read the same twice in a row, because a half-written file can be valid.
        before, self._seen = self._seen, await asyncio.to_thread(self._content)
        return self._seen == before != self._loaded

    def mark_changed(self) -> None:
        """Make a restarted worker reload, since its configuration may be older than the file."""
        self._loaded = None

    def reload(self, running: Config) -> Config:
        """Raises `SetupError` if the file is faulty, or would switch authentication off by accident."""
        self._loaded = self._content()
        config = self.read(self._flags)
        if config.server.tls != running.server.tls:
            raise SetupError("A change to server.tls needs a restart. Renewing its files does not.")
        fixed = {name: getattr(running.server, name) for name in FIXED_AT_START}
        changed = [name for name, value in fixed.items() if getattr(config.server, name) != value]
        if changed:
            logger.warning("A change to server.%s needs a restart.", ", server.".join(changed))
            # Validate it again with the settings that stay in force, such as the host.
            config = self.read({**self._flags, **fixed})
        if (running.database and running.database.url) != (config.database and config.database.url):
            raise SetupError("A change to the database's URL needs a restart.")
        if running.authenticates and not config.authenticates and not config.server.allow_anonymous:
            raise SetupError(
                "It has no keys. To switch authentication off, set server.allow_anonymous: true."
            )
        return config

    def _content(self) -> bytes | None:
        try:
            return self._path.read_bytes() if self._path else None
        except OSError:
            return None


async def watch(service: Service, source: ConfigSource, sighup: asyncio.Event) -> AsyncIterator[Config]:
    """Reload whenever the source changes or `sighup` is set, and yield each configuration that is applied."""
    while True:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL_INTERVAL):
                await sighup.wait()
        if not (sighup.is_set() or await source.has_changed()):
            continue
        sighup.clear()
        try:
            await service.reload(await asyncio.to_thread(source.reload, service.config))
        except Exception as error:
            service.metrics.config_reloaded(False)
            message = "The configuration was not reloaded, and the last good one stays.\n%s"
            logger.error(message, error, exc_info=not isinstance(error, SetupError))
        else:
            service.metrics.config_reloaded(True)
            logger.info("The configuration was reloaded.")
            yield service.config
