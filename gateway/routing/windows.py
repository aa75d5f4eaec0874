"""Context windows as an engine reports them, looked up in the background so that no request waits."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic

from gateway.backends.base import Backend
from gateway.core.errors import GatewayError

REFRESH_INTERVAL = 30.0
RETRY_INTERVAL = 2.0
LOOKUP_TIMEOUT = 5.0
MAX_MODELS = 256


@dataclass(slots=True)
class _Window:
    size: int | None = None
    stale_at: float = 0.0


class Windows:
    def __init__(self, pick_replica: Callable[[], Backend]) -> None:
        self._pick_replica = pick_replica
        self._windows = OrderedDict[str, _Window]()
        self.lookups: set[asyncio.Task[None]] = set()

    def get(self, model: str) -> int | None:
        if (window := self._windows.get(model)) is None:
            return None
        if window.stale_at < monotonic():
            self._start_lookup(model, window)
        return window.size

    def follow(self, model: str) -> None:
        """Keep this model's window known. Only for names that are configured or have been served."""
        if model not in self._windows:
            if len(self._windows) == MAX_MODELS:
                self._windows.popitem(last=False)
            self._windows[model] = _Window()
            self._start_lookup(model, self._windows[model])
        self._windows.move_to_end(model)

    def refresh(self) -> None:
        """Look all of them up again, since a restarted engine may have another window."""
        for model, window in self._windows.items():
            self._start_lookup(model, window)

    def _start_lookup(self, model: str, window: _Window) -> None:
        window.stale_at = monotonic() + REFRESH_INTERVAL
        lookup = asyncio.create_task(self._look_up(model, window))
        self.lookups.add(lookup)
        lookup.add_done_callback(self.lookups.discard)

    async def _look_up(self, model: str, window: _Window) -> None:
        try:
            async with asyncio.timeout(LOOKUP_TIMEOUT):
                window.size = await self._pick_replica().context_window(model)
        except (GatewayError, TimeoutError) as error:
            if isinstance(error, TimeoutError) or error.status >= 500:
                window.stale_at = monotonic() + RETRY_INTERVAL
