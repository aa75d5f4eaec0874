"""Whether a target's local counts can be trusted.

A local count is exact only if the gateway's tokenizer and template are the ones that the engine runs with.
So each one is compared with the prompt tokens that the backend reports afterwards.

Three mismatches among the last fifty comparisons make local counts estimates. They are exact again after a
run of matches that is three times as long as the longest interval between those mismatches. So counts that
were always wrong are trusted three matches after the cause is fixed, while counts that are wrong now and
then stay estimates.

Prompts, chats and chats with tools are judged separately, because a wrong template can affect only some.
"""

import logging
from collections import defaultdict, deque
from itertools import pairwise
from typing import Literal, TypeAlias

from gateway.core.tokens import ChatQuery

HISTORY = 50
THRESHOLD = 3

PromptKind: TypeAlias = Literal["prompts", "chats", "chats with tools"]

logger = logging.getLogger(__name__)


def kind_of(query: object) -> PromptKind:
    if type(query) is not ChatQuery:
        return "prompts"
    return "chats with tools" if query.tools else "chats"


class CountTrust:
    def __init__(self, description: str) -> None:
        self.distrusted = frozenset[PromptKind]()
        """The kinds whose local counts are only estimates."""
        self._description = description
        self._disagreeing = frozenset[PromptKind]()
        self._matches: dict[PromptKind, deque[bool]] = defaultdict(lambda: deque(maxlen=HISTORY))

    def record(self, kind: PromptKind, counted: int, reported: int) -> None:
        is_match, was_disagreeing = counted == reported, kind in self._disagreeing
        self._matches[kind].append(is_match)
        if is_match != was_disagreeing or _disagrees(self._matches[kind]) == was_disagreeing:
            return
        self._disagreeing ^= {kind}
        self.distrusted = self._disagreeing
        if "chats" in self.distrusted:
            self.distrusted |= {"chats with tools"}
        if is_match:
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


def _disagrees(matches: deque[bool]) -> bool:
    mismatches = [position for position, is_match in enumerate(matches) if not is_match]
    if len(mismatches) < THRESHOLD:
        return False
    longest_interval = max(later - earlier for earlier, later in pairwise(mismatches))
    return len(matches) - 1 - mismatches[-1] < THRESHOLD * longest_interval
