"""The limit on the counts that the page makes while a person types. They use none of a key's own limits."""

from math import ceil
from time import monotonic

from cachetools import LRUCache

from gateway.core.errors import GatewayError
from gateway.limits.window import SlidingWindow

PREVIEWS_PER_MINUTE = 600
"""For each caller, in each worker. One page makes at most half as many."""
PREVIEW_BYTES = 2**19
"""A body counts once more for each part of this size, so that a limited key cannot tokenize without end."""
MAX_CALLERS = 1024


class PreviewLimit:
    def __init__(self) -> None:
        self._windows = LRUCache[str, SlidingWindow](MAX_CALLERS)

    def admit(self, client: str) -> None:
        """Before the body is read."""
        self._take(client, 1)

    def admit_body(self, client: str, size: int) -> None:
        if size >= PREVIEW_BYTES:
            self._take(client, size // PREVIEW_BYTES)

    def _take(self, client: str, amount: int) -> None:
        window, now = self._windows.setdefault(client, SlidingWindow()), monotonic()
        window.expire(now)
        if window.total >= PREVIEWS_PER_MINUTE:
            wait = ceil(window.seconds_until(PREVIEWS_PER_MINUTE - 1, now))
            message = (
                f"The page may count {PREVIEWS_PER_MINUTE} times a minute, and very long prompts less often. "
                f"Try again in {wait} s."
            )
            raise GatewayError(429, message, code="rate_limit_exceeded", retry_after=wait)
        window.add(amount, now)
