"""One request's way through its candidates: which to try next, when, and when to give up."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Sequence
from time import monotonic

from gateway.core.errors import GatewayError, unsupported
from gateway.core.retry import LONGEST_WAIT, backoff, blame
from gateway.routing.candidate import UNPREPARED, Candidate
from gateway.routing.stored_responses import is_unknown_id
from gateway.scheduling.balance import weighted

_LOGGED_PAUSE = 30.0

logger = logging.getLogger(__name__)

Balancer = Callable[[Sequence[Candidate]], Candidate]


class RetryPlan:
    """Use it in a `with` block. Its current candidate counts as busy with this request from the moment that
    it is chosen, so that a burst which is still being counted does not all choose the same one."""

    __slots__ = ("_balance", "_calls_left", "_candidates", "_client", "_current", "_error", "_suspects")

    def __init__(
        self, candidates: list[Candidate], attempts: int, balance: Balancer, client: str = ""
    ) -> None:
        self._candidates = candidates
        self._calls_left = attempts
        self._balance = balance
        self._client = client
        self._current: Candidate | None = None
        self._error: GatewayError | None = None
        self._suspects: list[Candidate] = []

    def __enter__(self) -> RetryPlan:
        return self

    def __exit__(self, *exception: object) -> None:
        self.move_to(None)

    async def next_target(self) -> Candidate | None:
        """The candidate to prepare the request for, once it may be called. None when there is none left."""
        self.move_to(None)
        if not (self._candidates and self._calls_left):
            return None
        if best := self.best_ready():
            best = [candidate for candidate in best if candidate.prompt is UNPREPARED] or best
            return self.move_to(best[0] if len(best) == 1 else self._balance(best))
        soonest = min(self._candidates, key=Candidate.ready_at)
        if (wait := soonest.ready_at() - monotonic()) > LONGEST_WAIT:
            if self._error is None or self._error.fault == "request" or self._error.is_overflow:
                self._error = _cooling_down(soonest)
            return None
        await asyncio.sleep(wait)
        return self.move_to(soonest)

    def best_ready(self) -> list[Candidate]:
        """Those that may be called now, and are equally preferred."""
        return _best_ready(self._candidates)

    def spilled_before(self, best: Candidate) -> list[Candidate]:
        """Those that would be preferred to `best`, had the request not spilled past them. The best first."""
        now, rank = monotonic(), best.rank()
        ready = (each for each in self._candidates if each.is_spilled and each.ready_at() <= now)
        before = [each for each in ready if each.rank(ignoring_spill=True) < rank]
        return [] if best.is_spilled else sorted(before, key=Candidate.rank)

    def prepared_like(self, candidate: Candidate) -> list[Candidate]:
        return [each for each in self._candidates if each.is_prepared_like(candidate)]

    def pick_replica(self, prepared_for: Candidate) -> Candidate:
        """The replica to call, among those that can take the request as it was prepared."""
        if len(self._candidates) == 1:
            return prepared_for
        self.move_to(None)
        best = _best_ready(self.prepared_like(prepared_for))
        # With weighted balancing, keep the first draw: that engine may already have counted the prompt.
        keeps = not best or (self._balance is weighted and prepared_for in best)
        picked = prepared_for if keeps else self._balance(best)
        self.move_to(picked)
        return picked

    def rule_out(self, candidate: Candidate, reason: GatewayError) -> None:
        """The candidate's target cannot serve this request. That costs no attempt."""
        self._candidates = [each for each in self._candidates if each.target is not candidate.target]
        if self._error is None or _is_more_useful(reason, self._error):
            self._keep(reason)

    def defer(self, candidate: Candidate) -> bool:
        """Put it after the candidates whose window may hold all of `max_tokens`. False if it already is."""
        if candidate.is_deferred:
            return False
        for each in self._candidates:
            each.is_deferred |= each.window is None or each.is_prepared_like(candidate)
        return True

    def spill(self) -> bool:
        """Put the present tier after the later ones. False if none of those could be tried in its place."""
        tiers = {candidate.target.tier for candidate in self.best_ready()}
        spilled = [each for each in self._candidates if each.target.tier in tiers and not each.is_spilled]
        for each in spilled:
            each.is_spilled = True
        has_moved = any(not candidate.is_spilled for candidate in self.best_ready())
        for each in spilled:
            each.is_spilled = has_moved
        return has_moved

    def record_success(self, candidate: Candidate) -> None:
        candidate.health.record_success()
        candidate.health.refusals.pop(candidate.model, None)
        # A peer served the same request, so the earlier failures were the replicas' own.
        for suspect in self._suspects:
            if suspect.health is not candidate.health and suspect.is_peer_of(candidate):
                suspect.health.record_failure()

    def record_cancellation(self, candidate: Candidate, had_output: bool) -> None:
        # Clients of a hung backend give up long before its timeout does.
        if not had_output:
            candidate.health.record_suspect_failure()

    def record_failure(self, candidate: Candidate, error: GatewayError, can_retry: bool) -> None:
        """Note a failed call, and keep only the candidates that might do better."""
        candidate.health.history.record_failure(error)
        if not can_retry:
            if error.fault == "broken":
                candidate.health.record_unconfirmed_failure(self._client)
            self._candidates = []
        elif error.is_unsupported or error.counted_overflow or _is_tokenizer_auth_failure(error):
            self.rule_out(candidate, error)
            return
        elif error.is_overflow:
            self._candidates = [each for each in self._candidates if each.may_hold_more_than(candidate)]
        elif is_unknown_id(error):
            # Looking for the account that stored a response costs no attempt.
            self._candidates = [each for each in self._candidates if each.replica is not candidate.replica]
            self._keep(error if self._error is None or self._error.fault == "request" else self._error)
            return
        elif (blamed := blame(error)) == "request":
            self._candidates = []
        elif blamed == "transient":
            self._back_off(candidate, error)
        else:
            self._leave(candidate, error, whole_backend=blamed == "account")
            error = auth_failed(candidate.backend.name, error) if error.status == 401 else error
        self._calls_left -= 1
        # If a target that may fit has already failed, that failure is why the request cannot be served.
        if not (error.is_overflow and any(each.failures for each in self._candidates)):
            self._keep(error)

    def failure(self) -> GatewayError:
        """What the client is told when no candidate has served it."""
        error, left = self._error or unsupported("This model has no targets.", "model"), self._candidates
        self._error = None  # Raising it would otherwise make a cycle that keeps the request's body alive.
        if error.retry_after is not None and left and all(each.model in each.health.cooling for each in left):
            wait = min(each.ready_at() for each in left) - monotonic()
            error.retry_after = wait if wait > 0 else error.retry_after
        return error

    def move_to(self, candidate: Candidate | None) -> Candidate | None:
        """Make it the current candidate."""
        if self._current is not None:
            self._current.health.in_flight -= 1
        if candidate is not None:
            candidate.health.in_flight += 1
        self._current = candidate
        return candidate

    def _keep(self, error: GatewayError) -> None:
        # The traceback's frames hold this plan: a cycle that would keep the request's body alive.
        self._error, error.__context__ = error.with_traceback(None), None

    def _leave(self, candidate: Candidate, error: GatewayError, whole_backend: bool) -> None:
        target = candidate.target
        self._candidates = [
            each
            for each in self._candidates
            if each.target is not target and not (whole_backend and each.target.pool is target.pool)
        ]
        if candidate.health.record_refusal(candidate.model, self._client):
            message = (
                "The backend %s answers %d for %r to several clients. It is now that model's last resort."
            )
            logger.warning(message, candidate.replica.name, error.status, candidate.model[:200])

    def _back_off(self, candidate: Candidate, error: GatewayError) -> None:
        candidate.failures += 1
        if (pause := error.retry_after) is not None:
            candidate.not_before = monotonic() + pause
            if error.status in (429, 503, 529):
                candidate.health.cool_down(candidate.model, pause, error.status)
                if pause >= _LOGGED_PAUSE:
                    logger.warning("The backend %s asked for a pause of %d s.", candidate.backend.name, pause)
        else:
            candidate.not_before = monotonic() + backoff(candidate.failures)
            if candidate.failures == 1:  # However often it is retried, one request counts once.
                self._update_health(candidate, error)
        if error.fault == "first_byte":
            self._candidates.remove(candidate)

    def _update_health(self, candidate: Candidate, error: GatewayError) -> None:
        if error.fault == "connect":
            candidate.health.record_failure()
        elif error.fault == "status" and error.status in (502, 503):
            if not candidate.health.record_unconfirmed_failure(self._client):
                self._suspects.append(candidate)
        elif error.status >= 500:
            candidate.health.record_suspect_failure()
            self._suspects.append(candidate)


def _best_ready(candidates: list[Candidate]) -> list[Candidate]:
    now = monotonic()
    ready = [candidate for candidate in candidates if candidate.ready_at() <= now]
    if len(ready) <= 1:
        return ready
    ranks = [candidate.rank() for candidate in ready]
    best = min(ranks)
    return [candidate for candidate, rank in zip(ready, ranks, strict=True) if rank == best]


def _is_more_useful(reason: GatewayError, earlier: GatewayError) -> bool:
    """An overflow makes a client drop history, so a wait is preferred to it, then the largest window."""
    if earlier.is_overflow and reason.retry_after is not None:
        return True
    has_larger_window = (reason.counted_overflow or (0, 0))[1] > (earlier.counted_overflow or (0, 0))[1]
    return has_larger_window and earlier.fault == "request" and earlier.retry_after is None


def _is_tokenizer_auth_failure(error: GatewayError) -> bool:
    return error.code == "backend_auth_failed" and error.fault == "request"


def _cooling_down(candidate: Candidate) -> GatewayError:
    until, status = candidate.health.cooling[candidate.model]
    return GatewayError(
        status,
        "Every target of this model has asked for a pause. Try again after Retry-After.",
        code="rate_limit_exceeded" if status == 429 else None,
        retry_after=until - monotonic(),
        fault="status",
    )


def auth_failed(backend: str, refusal: GatewayError) -> GatewayError:
    # The backend's own message is left out, because some quote part of the key.
    message = f"The backend {backend!r} refused the gateway's credentials."
    error = GatewayError(502, message, code="backend_auth_failed", fault="status")
    error.headers = refusal.headers
    return error
