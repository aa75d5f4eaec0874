"""Whether a target's local counts can be trusted, judged by the usage that its backend reports."""

import logging
from typing import Literal, TypeAlias

from gateway.core.tokens import ChatQuery

STREAK = 3
"""So many results in a row change a verdict. One odd request does not."""

Kind: TypeAlias = Literal["prompts", "chats", "chats with tools"]
"""Each has its own verdict: a prompt matches whatever the template, and a chat whatever its tools' part."""

logger = logging.getLogger(__name__)


def kind_of(query: object) -> Kind:
    if type(query) is not ChatQuery:
        return "prompts"
    return "chats with tools" if query.tools else "chats"


class CountTrust:
    def __init__(self, description: str) -> None:
        self.distrusted: set[Kind] = set()
        """The kinds whose local counts are only estimates."""
        self._description = description
        self._disagreeing: set[Kind] = set()
        self._against_verdict: dict[Kind, int] = {}

    def note(self, kind: Kind, counted: int, reported: int) -> None:
        if (counted != reported) == (kind in self._disagreeing):
            self._against_verdict[kind] = 0
            return
        streak = self._against_verdict.get(kind, 0) + 1
        self._against_verdict[kind] = streak % STREAK
        if streak < STREAK:
            return
        self._disagreeing ^= {kind}
        self.distrusted = set(self._disagreeing)
        if "chats" in self.distrusted:
            self.distrusted.add("chats with tools")
        if counted == reported:
            logger.info("Token counts of %s for %s agree with the backend again.", kind, self._description)
        else:
            logger.warning(
                "Token counts of %s for %s keep disagreeing: the gateway counted %d and the backend "
                "reported %d. They are estimates until they agree. "
                "`gateway check` shows the first token that differs.",
                kind,
                self._description,
                counted,
                reported,
            )
