"""Whose fault a failure is, and how long to wait before another try."""

import random
import re
from typing import Literal, TypeAlias

from gateway.core.errors import GatewayError
from gateway.core.wordings import any_of

Blame: TypeAlias = Literal["request", "account", "target", "transient"]
"""Whose fault a failure is, and so where a retry could succeed.

- request: nowhere. Any target would refuse it, so the client is told at once.
- account: on another backend. This account has no credit, or is refused.
- target: on another target. This one lacks the model, or fails in a way that is not known.
- transient: on another target, or on this one a little later.
"""

LONGEST_WAIT = 5.0
"""Seconds. If a retry needs a longer wait, the error is returned to the client instead."""
_FIRST_BACKOFF = 0.1

_TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504, 529})
_REQUEST_STATUSES = frozenset({400, 413, 415, 422})

# Vendors disagree about statuses, so an error's code, type and message are read first.
_ABOUT_ACCOUNT = any_of(
    r"credit balance|(out of|no|all available) credits|insufficient.(quota|credits?|balance|funds)",
    r"insufficient account|credits? (is|are) exhausted|(monthly quota|\bbudget) (has been )?exceeded",
    r"exceeded.(your.)?current.quota|(spend|spending|API usage) limits?\b|payment.required|arrearage",
    r"billing.(error|hard|not|is|has|account)|(enable|requires) billing",
    r"(account|organization|project|team)\b.{0,60}\b(deactivated|disabled|suspended|restricted)",
    r"(incorrect|invalid).api.key|api.key (is |has )?(not valid|invalid|expired)",
    r"\bbalance is (insufficient|too low|not enough)",
    r"(location|country|region|territory)(.is)?.not.supported|unsupported (countr|region)",
)
_ABOUT_MODEL = any_of(
    r"model.?(not.?found|decommissioned|not.available|not_supported|retired)|DeploymentNotFound",
    r"\bmodel( \S+)? (is not (available|servable)|(is|has been) deprecated(?! for))",
    r"\b(unknown|no such|invalid|not a valid).model\b|model identifier is invalid",
    r"\b(model|deployment)\b.{0,300}\b(not exist|not found|decommissioned|retired|end of its life)",
    r"\bmodel\b.{0,100}no longer (available|supported)",
    r"^model: (?!Field|Input|String|Extra)",  # Anthropic says no more than that.
    r"on-demand throughput",
)
_ABOUT_QUOTA = any_of(r"rate.limit|tokens per (min|day)|ServiceQuotaExceeded")
_ABOUT_CONTENT = any_of(
    r"content.?filter|_policy|policy.violation|invalid_prompt|usage (policy|policies|guidelines)|\bflagged\b"
)
_ABOUT_STORED_ITEM = any_of(
    r"previous.response|no such (file|item|response)",
    r"\b(item|response|conversation|file|vector store|prompt|container)s? (with|')|\bfile[-_]\w",
)
_QUOTED_NAME = re.compile(r"""(?<=\w )(['"`])[\w.-]+\1""")


def blame(error: GatewayError) -> Blame:
    """The same rule holds for a status, and for an error inside a 200 or a stream."""
    if error.fault != "status":
        return "request" if error.fault == "request" else "transient"
    text, status = _text_of(error), error.status
    if error.is_overflow:
        return "request"
    # Google words a per-minute limit as OpenAI words a spent quota, but also gives a retry delay.
    if status in (401, 402) or (_ABOUT_ACCOUNT.search(text) and error.retry_after is None):
        return "account"
    if error.should_retry:
        return "transient"
    if status in _TRANSIENT_STATUSES:
        # A request that is larger than a whole quota gets a 429 however long it waits.
        is_final = error.should_retry is False or "request too large" in text.lower()
        return "target" if is_final else "transient"
    if is_missing_model(error) or _ABOUT_QUOTA.search(text):
        return "target"
    if status in _REQUEST_STATUSES or _ABOUT_CONTENT.search(text):
        return "request"
    return "request" if status == 404 and _ABOUT_STORED_ITEM.search(text) else "target"


def is_transient(error: GatewayError) -> bool:
    return blame(error) == "transient"


def is_missing_model(error: GatewayError) -> bool:
    is_named = error.status == 404 and error.param == "model"
    return is_named or _ABOUT_MODEL.search(_text_of(error)) is not None


def is_missing_route(error: GatewayError) -> bool:
    return error.status in (404, 405, 501) and blame(error) == "target" and not is_missing_model(error)


def backoff(failures: int) -> float:
    """Seconds to wait before calling something that has failed `failures` times in a row."""
    ceiling = min(LONGEST_WAIT, _FIRST_BACKOFF * 2.0 ** min(failures - 1, 10))
    return random.uniform(ceiling / 2, ceiling)


def _text_of(error: GatewayError) -> str:
    """The start of the message, without the names that it quotes. The rest may be the client's text."""
    message = _QUOTED_NAME.sub("'x'", error.message[:400])
    return "\n".join(filter(None, (message, error.code, error.type, error.param)))
