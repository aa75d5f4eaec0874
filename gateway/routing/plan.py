"""One request's way through its targets: which to call next, when, and when to give up."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Sequence
from time import monotonic

from gateway.core.errors import GatewayError
from gateway.core.retry import LONGEST_WAIT, backoff, is_transient
from gateway.routing.catalog import Target
from gateway.routing.route import Route

_NOTABLE_PAUSE = 30.0

logger = logging.getLogger(__name__)


Balancer = Callable[[Sequence[Route]], Route]


class Plan:
    __slots__ = ("_balance", "_calls_left", "_client", "_error", "_routes", "_suspects")

    def __init__(self, routes: list[Route], attempts: int, balance: Balancer, client: str = "") -> None:
        self._client = client
        self._routes = routes
        self._calls_left = attempts
        self._balance = balance
        self._error: GatewayError | None = None
        self._suspects: list[Route] = []

    async def next(self) -> Route:
        """The best route, once it may be called. Raises the client's error when there is none."""
        if self._error is not None and not (self._routes and self._calls_left):
            raise self._final(self._error)
        now = monotonic()
        ready = [route for route in self._routes if route.ready_at() <= now]
        if len(ready) == 1:
            return ready[0]
        if ready:
            ranks = [route.rank() for route in ready]
            best = min(ranks)
            return self._balance([route for route, rank in zip(ready, ranks, strict=True) if rank == best])
        soonest = min(self._routes, key=Route.ready_at)
        if (wait := soonest.ready_at() - now) > LONGEST_WAIT:
            if self._error is None or self._error.fault == "request" or self._error.is_overflow:
                raise _cooling_down(soonest)
            raise self._final(self._error)
        await asyncio.sleep(wait)
        return soonest

    def rule_out(self, target: Target, reason: GatewayError) -> None:
        """A target cannot serve this request, as was seen without calling it."""
        self._routes = [route for route in self._routes if route.target is not target]
        if self._error is None or _says_more(reason, self._error):
            self._keep(reason)

    def put_last(self, target: Target) -> None:
        """Behind those where `max_tokens` may be seen to fit, which takes a known window."""
        for route in self._routes:
            route.is_tight |= route.target is target or route.window is None

    def succeeded(self, route: Route) -> None:
        route.health.succeed()
        # A peer served the same request, so the earlier failures were the replicas' own.
        for suspect in self._suspects:
            if suspect.health is not route.health and suspect.is_peer_of(route):
                suspect.health.strike()

    def failed(self, route: Route, error: GatewayError) -> None:
        """Note a failed call, and raise its error unless another call might do better."""
        self._calls_left -= 1
        if error.is_overflow:
            self._routes = [other for other in self._routes if other.may_hold_more_than(route)]
            # If a target that may fit has failed, that failure is why the request cannot be served.
            if any(other.failures for other in self._routes):
                return
        elif error.status == 401 and error.fault == "status":
            self._routes = [other for other in self._routes if other.target.pool is not route.target.pool]
            error = _auth_failed(route, error)
        elif is_transient(error):
            self._back_off(route, error)
        else:
            raise error
        self._keep(error)

    def broke_off(self, route: Route, error: GatewayError) -> None:
        """A stream failed after its client had output, so there is no retry to plan."""
        if error.fault == "broken":
            route.health.accuse(self._client)

    def abandoned(self, route: Route) -> None:
        """The client left before any answer, as clients of a hung backend do long before its timeout."""
        route.health.doubt()

    def _keep(self, error: GatewayError) -> None:
        # The traceback's frames hold this plan: a cycle that would keep the request's body alive.
        self._error, error.__context__ = error.with_traceback(None), None

    def _back_off(self, route: Route, error: GatewayError) -> None:
        route.failures += 1
        if error.retry_after is not None:
            route.not_before = monotonic() + error.retry_after
            if error.status in (429, 503, 529):
                route.health.cool_down(route.model, error.retry_after, error.status)
                if error.retry_after >= _NOTABLE_PAUSE:
                    logger.warning(
                        "The backend %s asked for a pause of %d s.", route.backend.name, error.retry_after
                    )
        else:
            route.not_before = monotonic() + backoff(route.failures)
            if route.failures == 1:  # However often it is retried, one request is one piece of evidence.
                self._judge(route, error)
        if error.fault == "first_byte":
            self._routes.remove(route)

    def _judge(self, route: Route, error: GatewayError) -> None:
        if error.fault == "connect":
            route.health.strike()
        elif error.fault == "status" and error.status in (502, 503):
            if not route.health.accuse(self._client):
                self._suspects.append(route)
        elif error.status >= 500:
            route.health.doubt()
            self._suspects.append(route)

    def _final(self, error: GatewayError) -> GatewayError:
        if error.retry_after is not None and all(
            route.model in route.health.cooling for route in self._routes
        ):
            wait = min((route.ready_at() for route in self._routes), default=0) - monotonic()
            error.retry_after = wait if wait > 0 else error.retry_after
        return error


def _says_more(reason: GatewayError, earlier: GatewayError) -> bool:
    """A client cuts its history on an overflow, so it should rather hear of a wait, or the largest window."""
    if earlier.is_overflow and reason.retry_after is not None:
        return True
    is_nearer_miss = (reason.overflow or (0, 0))[1] > (earlier.overflow or (0, 0))[1]
    return is_nearer_miss and earlier.fault == "request" and earlier.retry_after is None


def _cooling_down(route: Route) -> GatewayError:
    until, status = route.health.cooling[route.model]
    return GatewayError(
        status,
        "Every target of this model has asked for a pause. Try again after Retry-After.",
        code="rate_limit_exceeded" if status == 429 else None,
        retry_after=until - monotonic(),
        fault="status",
    )


def _auth_failed(route: Route, refusal: GatewayError) -> GatewayError:
    # The backend's own message is left out: some quote part of the key.
    message = f"The backend {route.backend.name!r} refused the gateway's credentials."
    error = GatewayError(502, message, code="backend_auth_failed", fault="status")
    error.headers = refusal.headers
    return error
