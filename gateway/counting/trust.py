"""Whether a target's local counts can be trusted.

A local count is exact only if the gateway's tokenizer and template are the ones that the engine runs with.
So each one is compared with the prompt tokens that the backend reports afterwards.

Three mismatches among the last fifty comparisons make local counts estimates. They are exact again after a
run of matches that is three times as long as the longest interval between those mismatches. So counts that
were always wrong are trusted three matches after the cause is fixed, while counts that are wrong now and
then stay estimates.

Prompts, chats, chats with tools and chats with images are judged separately, because a wrong template or
processor can affect only some.
"""

import logging
from collections import defaultdict, deque
from itertools import pairwise
from typing import Literal, TypeAlias

from gateway.core.tokens import ChatQuery
from gateway.tokenization.media import has_media

HISTORY = 50
THRESHOLD = 3

PromptKind: TypeAlias = Literal["prompts", "chats", "chats with tools", "chats with images"]

logger = logging.getLogger(__name__)


def kind_of(query: object) -> PromptKind:
    if type(query) is not ChatQuery:
        return "prompts"
    if has_media(query):
        return "chats with images"
    return "chats with tools" if query.tools else "chats"


class CountTrust:
    def __init__(self, description: str) -> None:
        self.distrusted = frozenset[PromptKind]()
        """The kinds whose local counts are only estimates."""
        self._description = description
        self._disagreeing = frozenset[PromptKind]()
        self._images_differ = False
        self._matches: dict[PromptKind, deque[bool]] = defaultdict(lambda: deque(maxlen=HISTORY))

    def distrust(self, kind: PromptKind) -> None:
        """Until its counts have matched the backend's a few times."""
        self._matches[kind].extend([False] * THRESHOLD)
        self._set_disagreeing(self._disagreeing | {kind})

    def set_images_differ(self, differ: bool) -> None:
        """The engine shrinks large images. Small ones still match, so matches do not bring trust back."""
        self._images_differ = differ
        self._set_disagreeing(self._disagreeing)

    def record(self, kind: PromptKind, counted: int, reported: int) -> None:
        is_match, was_disagreeing = counted == reported, kind in self._disagreeing
        self._matches[kind].append(is_match)
        can_change = is_match == was_disagreeing  # Only a match ends distrust, and only a mismatch begins it.
        if not can_change or _disagrees(self._matches[kind]) == was_disagreeing:
            return
        self._set_disagreeing(self._disagreeing ^ {kind})
        if is_match:
            logger.info("Token counts of %s for %s now agree with the backend.", kind, self._description)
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

    def _set_disagreeing(self, kinds: frozenset[PromptKind]) -> None:
        self._disagreeing = self.distrusted = kinds
        if "chats" in kinds:
            self.distrusted |= {"chats with tools", "chats with images"}
        if self._images_differ:
            self.distrusted |= {"chats with images"}


def _disagrees(matches: deque[bool]) -> bool:
    mismatches = [position for position, is_match in enumerate(matches) if not is_match]
    if len(mismatches) < THRESHOLD:
        return False
    longest_interval = max(later - earlier for earlier, later in pairwise(mismatches))
    return len(matches) - 1 - mismatches[-1] < THRESHOLD * longest_interval
