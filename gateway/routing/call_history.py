"""How this process's calls to one replica have gone. The page shows it, and routing does not read it."""

import time

from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.core.retry import blame
from gateway.core.text import printable
from gateway.core.usage import Usage
from gateway.telemetry.access_log import MAX_TEXT, safe_code

RECENT_CALLS = 10
CACHE_DECAY = 0.98
"""The cache hit rate follows about the last fifty answers."""


class Failure(Struct, gc=False):
    time: float
    status: int
    code: str | None
    message: str | None
    """Left out for a 4xx, whose message can quote a prompt."""


class CallHistory(Struct, gc=False):
    calls: int = 0
    failures: int = 0
    recent: tuple[bool, ...] = ()
    """Whether each of the last calls succeeded, oldest first."""
    last_failure: Failure | None = None
    answers_probes: bool | None = None
    """None until the first probe."""
    _was_unreachable: bool = False
    _reports_cache: bool = False
    _input_tokens: float = 0.0
    _cached_tokens: float = 0.0

    @property
    def cache_hit_rate(self) -> float | None:
        """The share of prompt tokens that came from its cache. None if it has never reported any."""
        return self._cached_tokens / self._input_tokens if self._reports_cache else None

    def record_success(self) -> None:
        self._record_call(True)

    def record_failure(self, error: GatewayError) -> None:
        """`error` has been redacted. A request that any replica would refuse is not this one's failure."""
        if blame(error) != "request":
            self._record_call(False)
            self.failures += 1
            self.last_failure = _failure(error)
            self._was_unreachable = error.fault == "connect"

    def record_probe(self, error: GatewayError | None) -> None:
        self.answers_probes = error is None
        if error is not None:
            self.last_failure = _failure(error)
        elif self._was_unreachable:  # A probe shows that this fault is over, but not that any other is.
            self.recent, self._was_unreachable = (), False

    def record_usage(self, usage: Usage) -> None:
        if not usage.input:
            return
        # Some engines leave the figure out when it is 0.
        self._reports_cache |= usage.cached_input is not None
        self._input_tokens = CACHE_DECAY * self._input_tokens + usage.input
        self._cached_tokens = CACHE_DECAY * self._cached_tokens + min(usage.cached_input or 0, usage.input)

    def _record_call(self, succeeded: bool) -> None:
        self.calls += 1
        self.recent = (*self.recent[1 - RECENT_CALLS :], succeeded)


def _failure(error: GatewayError) -> Failure:
    message = printable(error.message[:MAX_TEXT])[:MAX_TEXT] if error.status >= 500 else None
    return Failure(time.time(), error.status, safe_code(error.code) or safe_code(error.type), message)
