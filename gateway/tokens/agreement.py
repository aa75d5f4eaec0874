"""Whether a target's local counts can be trusted, judged by the usage that its backend reports."""

import logging

STREAK = 3
"""So many results in a row change the verdict. One odd request does not."""

logger = logging.getLogger(__name__)


class Agreement:
    def __init__(self, description: str) -> None:
        self.trusted = True
        self._description = description
        self._against_verdict = 0

    def note(self, counted: int, reported: int) -> None:
        if (counted == reported) == self.trusted:
            self._against_verdict = 0
            return
        self._against_verdict += 1
        if self._against_verdict < STREAK:
            return
        self.trusted, self._against_verdict = not self.trusted, 0
        if self.trusted:
            logger.info("Token counts for %s agree with the backend again.", self._description)
        else:
            logger.warning(
                "Token counts for %s keep disagreeing: the gateway counted %d and the backend reported %d. "
                "They are estimates until they agree. `gateway check` shows the first token that differs.",
                self._description,
                counted,
                reported,
            )
