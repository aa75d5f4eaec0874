"""What this process knows about one replica: its load, whether it works, and whether it asked for a pause.

A replica is ejected after three failures in a row, and then gets requests only as a last resort. The
difficulty is that a bad request can also make a good replica fail, and one client must not be able to eject
a replica that serves the others. So evidence comes in three strengths:

- A failure is certainly the replica's: no connection, or a peer served the same request. It counts.
- An unconfirmed failure, such as a 502 or a broken stream, counts once two different clients have met one.
- A suspect failure, such as a 500 or a timeout, never counts. After three, `pool.py` probes the replica, and
  ejects it if the probe fails.

A success clears all three. An ejected replica returns when it answers a probe, on probation: one more
failure ejects it again, for twice as long.

A cool-down is separate from all this. The backend asked for it with Retry-After, for one model.

So is a refusal, such as a 402 or a missing model, which no probe would show. Once two clients have met one
for a model, the replica is that model's last resort for a while.
"""

import asyncio
from time import monotonic
from typing import NamedTuple

from gateway.routing.call_history import CallHistory

FAILURE_THRESHOLD = 3
LONGEST_COOL_DOWN = 300.0
"""Seconds. The cap bounds the harm of a wrong Retry-After."""
REFUSAL_PAUSE = 30.0
_MAX_COOLING_MODELS = 256


class CoolDown(NamedTuple):
    until: float
    status: int


class Refusal(NamedTuple):
    first_client: str
    until: float
    """0 while only one client has met it."""


class Health:
    def __init__(self, ejected: bool = False) -> None:
        self.in_flight = 0
        self.ejected = ejected
        self.ejections = 0
        """Since its last success. Each makes the next wait for a probe longer."""
        self.last_success = -float("inf")
        self.changed = asyncio.Event()
        self.cooling: dict[str, CoolDown] = {}
        """By model, because providers limit each model separately."""
        self.refusals: dict[str, Refusal] = {}
        """By model, since its last success."""
        self.history = CallHistory()
        self.suspect_failures = 0
        self._failures = 0
        self._failed_client: str | None = None
        self._failed_two_clients = False

    def record_success(self) -> None:
        self._failures = self.suspect_failures = self.ejections = 0
        self._failed_client, self._failed_two_clients = None, False
        self.last_success = monotonic()
        self.history.record_success()
        if self.ejected:
            self._set_ejected(False)

    def record_failure(self) -> None:
        self._failures += 1
        if self._failures >= FAILURE_THRESHOLD:
            self.eject()

    def record_unconfirmed_failure(self, client: str) -> bool:
        """Returns whether it counted as a failure."""
        self._failed_two_clients |= self._failed_client not in (None, client)
        self._failed_client = client
        if self._failed_two_clients:
            self.record_failure()
        else:
            self.record_suspect_failure()
        return self._failed_two_clients

    def record_suspect_failure(self) -> None:
        self.suspect_failures += 1
        if self.suspect_failures >= FAILURE_THRESHOLD:
            self.changed.set()

    def record_refusal(self, model: str, client: str) -> bool:
        """Returns whether it is the one that confirms the refusal."""
        earlier = self.refusals.pop(model, Refusal(client, 0))
        is_confirmed = earlier.until > 0 or earlier.first_client != client
        self.refusals[model] = Refusal(
            earlier.first_client, monotonic() + REFUSAL_PAUSE if is_confirmed else 0
        )
        if len(self.refusals) > _MAX_COOLING_MODELS:
            del self.refusals[next(iter(self.refusals))]
        return is_confirmed and not earlier.until

    def is_refusing(self, model: str) -> bool:
        return model in self.refusals and self.refusals[model].until > monotonic()

    def eject(self) -> None:
        if not self.ejected:
            self.ejections += 1
            self._set_ejected(True)

    def readmit(self) -> None:
        self._failures = FAILURE_THRESHOLD - 1
        self._set_ejected(False)

    def cool_down(self, model: str, seconds: float, status: int) -> None:
        now = monotonic()
        self.cooling = {name: pause for name, pause in self.cooling.items() if pause.until > now}
        if model in self.cooling or len(self.cooling) < _MAX_COOLING_MODELS:
            pause = CoolDown(now + min(seconds, LONGEST_COOL_DOWN), status)
            self.cooling[model] = max(pause, self.cooling.get(model, pause))

    def _set_ejected(self, ejected: bool) -> None:
        self.ejected = ejected
        self.changed.set()
