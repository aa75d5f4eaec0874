"""Which failures are worth another try, and how long to wait for it."""

import random

from gateway.core.errors import GatewayError

RETRIED_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 529})
LONGEST_WAIT = 5.0
"""Seconds. If a retry needs a longer wait, the error is returned to the client instead."""

_FIRST_BACKOFF = 0.1


def is_transient(error: GatewayError) -> bool:
    return error.fault != "request" and error.status in RETRIED_STATUSES


def backoff(failures: int) -> float:
    """Seconds to wait before calling something that has failed `failures` times in a row."""
    ceiling = min(LONGEST_WAIT, _FIRST_BACKOFF * 2.0 ** min(failures - 1, 10))
    return random.uniform(ceiling / 2, ceiling)
