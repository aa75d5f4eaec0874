"""Which of a backend's own signals are followed. Only `balance: tokens` has a use for them."""

import asyncio
import logging
from collections.abc import Coroutine, Iterator
from dataclasses import dataclass

from yarl import URL

from gateway.backends.base import Backend
from gateway.scheduling.load_reports import follow_load
from gateway.scheduling.replica_state import ReplicaState

logger = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class EngineSignals:
    load: bool = False
    kv_events: bool = False
    """Events hold token ids, so they are of use only with a local tokenizer."""
    models: frozenset[str] = frozenset()
    """The backend's names for the models that are configured on it."""

    async def follow(self, backend: Backend, address: str | None, state: ReplicaState, name: str) -> None:
        """Follows one replica until it is cancelled. It never raises, as scheduling works without signals."""
        try:
            async with asyncio.TaskGroup() as tasks:
                for follower in self._followers(backend, address, state, name):
                    tasks.create_task(follower)
        except Exception:
            logger.exception("The signals of %s can no longer be followed.", name)

    def _followers(
        self, backend: Backend, address: str | None, state: ReplicaState, name: str
    ) -> Iterator[Coroutine[None, None, None]]:
        if self.load and backend.metric_names is not None:
            yield follow_load(backend, state, name)
        if self.kv_events and (settings := backend.settings.kv_events) is not None:
            from gateway.scheduling.kv_subscriber import follow_kv_events

            host = address or URL(backend.settings.url or "").host or ""
            yield follow_kv_events(backend, host, settings, state.cache, self.models, name)
