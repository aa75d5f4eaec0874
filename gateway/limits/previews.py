"""The limit on the counts that the page makes while a person types. They use none of a key's own limits."""

from math import ceil
from time import monotonic

from cachetools import LRUCache

from gateway.core.errors import GatewayError
from gateway.limits.window import SlidingWindow

PREVIEWS_PER_MINUTE = 600
"""For each caller, in each worker. One page makes at most half as many."""
MAX_CALLERS = 1024


class PreviewLimit:
    def __init__(self) -> None:
        self._windows = LRUCache[str, SlidingWindow](MAX_CALLERS)

    def admit(self, client: str) -> None:
        window, now = self._windows.setdefault(client, SlidingWindow()), monotonic()
        window.expire(now)
        if window.total >= PREVIEWS_PER_MINUTE:
            wait = ceil(window.seconds_until(PREVIEWS_PER_MINUTE - 1, now))
            message = f"The page may count {PREVIEWS_PER_MINUTE} times a minute. Try again in {wait} s."
            raise GatewayError(429, message, code="rate_limit_exceeded", retry_after=wait)
        window.add(1, now)
