"""Context windows as an engine reports them, learned in the background so that no request waits."""

import asyncio
from collections.abc import Callable
from time import monotonic

from gateway.backends.base import Backend
from gateway.core.errors import GatewayError

REFRESH = 30.0
RETRY = 2.0
LOOKUP_TIMEOUT = 5.0
_MAX_MODELS = 256


class Windows:
    def __init__(self, pick_replica: Callable[[], Backend]) -> None:
        self._pick_replica = pick_replica
        self._sizes: dict[str, int | None] = {}
        self._stale_at: dict[str, float] = {}
        self.lookups: set[asyncio.Task[None]] = set()

    def get(self, model: str) -> int | None:
        if model in self._stale_at:
            self.follow(model)
        return self._sizes.get(model)

    def follow(self, model: str) -> None:
        """Keep this model's window known. Only for names that are configured or have been served."""
        stale_at = self._stale_at.get(model)
        if len(self._stale_at) < _MAX_MODELS if stale_at is None else stale_at < monotonic():
            self._stale_at[model] = monotonic() + REFRESH
            lookup = asyncio.create_task(self._look_up(model))
            self.lookups.add(lookup)
            lookup.add_done_callback(self.lookups.discard)

    def refresh(self) -> None:
        """The engine has restarted, perhaps with another window."""
        for model in self._stale_at:
            self._stale_at[model] = 0.0
            self.follow(model)

    async def _look_up(self, model: str) -> None:
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT):
                self._sizes[model] = await self._pick_replica().context_window(model)
        except (GatewayError, TimeoutError) as error:
            if isinstance(error, TimeoutError) or error.status >= 500:
                self._stale_at[model] = monotonic() + RETRY
