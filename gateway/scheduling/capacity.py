"""What the configuration lets one replica take: `max_concurrent`, the backend's `limits`, and `drain`.

The limits are counted like a key's, by the same store, so they hold over all processes.
"""

from __future__ import annotations

from dataclasses import dataclass

from gateway.auth.quota import Kind, Quota
from gateway.backends.base import Backend
from gateway.config.schema import LimitSettings
from gateway.core.errors import GatewayError
from gateway.limits.estimate import UsageEstimate
from gateway.limits.limiter import Limiter
from gateway.limits.reservation import Reservation
from gateway.scheduling.replica_state import ReplicaState

MAX_OUTPUT_SHARE = 0.1
"""Of a minute's tokens. Few answers reach a large `max_tokens`, and waiting for it would hold others up."""


class SharedLimit:
    def __init__(self, kind: Kind, name: str, limits: LimitSettings) -> None:
        self._quota = Quota(kind, name, limits)
        self.retry_at = 0.0
        self.is_locked = False
        """A request from the queue is reserving. They do so one at a time, to keep their order."""

    async def reserve(self, limiter: Limiter, input_tokens: int, max_output: int) -> Reservation | None:
        """None if there is no room now. A request that exceeds the whole limit waits for all of it."""
        most_output = int(MAX_OUTPUT_SHARE * (self._quota.limits.tokens_per_minute or 0))
        reservation, tokens = None, input_tokens + min(max_output, most_output)
        try:
            reservation = await limiter.admit([self._quota])
            await reservation.reserve(UsageEstimate(tokens, exact=False), refund_request=True)
        except BaseException as error:
            if reservation is not None:
                reservation.settle(0, 0.0)
            if isinstance(error, GatewayError) and error.status == 429:
                return None
            raise
        return reservation


@dataclass(slots=True, frozen=True)
class Capacity:
    is_engine: bool = False
    """Only an engine can be seen to be saturated. A provider's size is unknown."""
    is_drained: bool = False
    max_concurrent: int | None = None
    limits: tuple[SharedLimit, ...] = ()

    def has_room(self, state: ReplicaState, now: float) -> bool:
        """As far as this process knows. The store has the last word."""
        if self.is_drained or (self.max_concurrent is not None and state.running >= self.max_concurrent):
            return False
        return not (self.limits and any(each.is_locked or now < each.retry_at for each in self.limits))


class Capacities:
    """Those of one backend's replicas, which share its quota."""

    def __init__(self, backend: Backend, has_store: bool) -> None:
        self._backend = backend
        self._has_store = has_store
        self._quota: list[SharedLimit] = []
        if (quota := backend.settings.limits) and any(value for _, value in quota):
            self._quota.append(SharedLimit("backend", backend.name, LimitSettings(**quota.model_dump())))

    def of(self, address: str | None) -> Capacity:
        backend, settings, limits = self._backend, self._backend.settings, self._quota
        if settings.max_concurrent and self._has_store:
            # It comes first, because a refusal by the quota gives it back in full.
            name = f"{backend.name}@{address}" if address else backend.name
            limits = [
                SharedLimit("replica", name, LimitSettings(concurrent=settings.max_concurrent)),
                *limits,
            ]
        # Without discovery, a list can only name the backend's own host.
        drain = settings.drain
        is_drained = address in drain if isinstance(drain, list) and settings.discover else bool(drain)
        return Capacity(backend.is_engine, is_drained, settings.max_concurrent, tuple(limits))
