"""Why an answer ended. Vendors keep adding reasons, so each is read by its meaning."""

import re
from functools import lru_cache

from gateway.core.chat import FinishReason
from gateway.core.errors import bad_backend_response

_CUT = re.compile(r"length|max_?(output_?)?tokens|limit$|context|continuation|truncat|repetition")
_FILTERED = re.compile(
    r"filter|safety|sensitive|recitation|block|prohibited|spii|armor|guardrail|refus|moderat|policy|language"
    r"|escalation|censor"
)
_FAILED = re.compile(
    r"error|abort|fail|malformed|invalid|time_?out|cancel|interrupt|insufficient|overload|unavailable"
    r"|unexpected|too_many|missing|disabled|other$|no_image"
)


def read_finish(reason: str | None) -> FinishReason:
    """`stop` for an ordinary end, with or without calls. A failure is raised."""
    if (finish := _meaning((reason or "")[:64].lower())) is None:
        raise bad_backend_response(f"the model gave it up, with the finish reason {(reason or '')[:64]!r}")
    return finish


@lru_cache(256)
def _meaning(reason: str) -> FinishReason | None:
    if _CUT.search(reason):
        return "length"
    if _FILTERED.search(reason):
        return "content_filter"
    return None if _FAILED.search(reason) else "stop"
