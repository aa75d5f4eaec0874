"""Why an answer ended. Vendors keep adding reasons, so each is read by its meaning."""

import re
from functools import lru_cache

from gateway.core.chat import FinishReason
from gateway.core.errors import GatewayError
from gateway.core.usage import Usage

_ORDINARY = re.compile(
    r"^(|none|null|normal|natural|done|end|finish(ed)?|completed?|success|(un)?load)$"
    r"|stop|eo[st]|end_?(turn|of)|tool|function"
)
_CUT = re.compile(r"length|max_?(output_?)?tokens|(?<!rate_)limit$|context|continuation|truncat|repetition")
_FILTERED = re.compile(
    r"filter|safety|sensitive|recitation|block|prohibited|spii|armor|guardrail|refus|moderat|policy|language"
    r"|escalation|censor|violation"
)
_FAILED = re.compile(
    r"error|abort|fail|malformed|invalid|time_?out|cancel|interrupt|insufficient|overload|unavailable"
    r"|unexpected|too_many|missing|disabled|other$|no_image|exceeded|terminated|reject|rate_limit"
)


class FailedAnswerError(GatewayError):
    """The model ran, so the call is billed, but its answer cannot be used."""

    def __init__(self, reason: str, usage: Usage | None) -> None:
        message = f"The model's answer failed, with the finish reason {reason!r}."
        super().__init__(502, message, code="bad_backend_response", fault="broken")
        self.usage = usage


def read_finish(reason: str | None, usage: Usage | None = None) -> FinishReason:
    """`stop` for an ordinary end, with or without calls. A failure is raised, with the `usage` so far."""
    reason = (reason or "")[:64]
    if (finish := _meaning(reason.lower())) is None:
        raise FailedAnswerError(reason, usage)
    return finish


@lru_cache(256)
def _meaning(reason: str) -> FinishReason | None:
    if _CUT.search(reason):
        return "length"
    if _FILTERED.search(reason):
        return "content_filter"
    if _FAILED.search(reason):
        return None
    # For an unknown reason the client keeps the text, and is told that it may be incomplete.
    return "stop" if _ORDINARY.search(reason) else "length"
