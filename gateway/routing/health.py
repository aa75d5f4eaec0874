"""What is known about one replica: how busy it is, whether it works, and whether it asked for a pause."""

import asyncio
from time import monotonic
from typing import NamedTuple

STRIKES = 3
LONGEST_COOL_DOWN = 300.0
"""Then one request finds out whether it still holds, so that a stray Retry-After does bounded harm."""
_MAX_COOLING_MODELS = 256


class CoolDown(NamedTuple):
    until: float
    status: int


class Health:
    def __init__(self, ejected: bool = False) -> None:
        self.in_flight = 0
        self.ejected = ejected
        self.ejections = 0
        """Since its last success. Each makes the next wait for a probe longer."""
        self.last_success = -float("inf")
        self.changed = asyncio.Event()
        self.cooling: dict[str, CoolDown] = {}
        """By model, because that is how providers limit."""
        self.doubts = 0
        """Failures in a row that may have been the requests' own. Enough of them call for a probe."""
        self._strikes = 0
        self._accuser: str | None = None
        self._has_two_accusers = False

    def succeed(self) -> None:
        self._strikes = self.doubts = self.ejections = 0
        self._accuser, self._has_two_accusers = None, False
        self.last_success = monotonic()
        if self.ejected:
            self._set_ejected(False)

    def strike(self) -> None:
        self._strikes += 1
        if self._strikes >= STRIKES:
            self.eject()

    def accuse(self, client: str) -> bool:
        """For a failure that a client may provoke: a doubt until another meets one too. True if a strike."""
        self._has_two_accusers |= self._accuser not in (None, client)
        self._accuser = client
        if self._has_two_accusers:
            self.strike()
        else:
            self.doubt()
        return self._has_two_accusers

    def doubt(self) -> None:
        self.doubts += 1
        if self.doubts >= STRIKES:
            self.changed.set()

    def eject(self) -> None:
        if not self.ejected:
            self.ejections += 1
            self._set_ejected(True)

    def readmit(self) -> None:
        """It answers probes, which does not prove that it generates: one more strike ejects it again."""
        self._strikes = STRIKES - 1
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
