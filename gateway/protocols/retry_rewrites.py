"""What to send instead when a model refuses a hint, or what another backend left in a history.

The models of one provider differ in how they are told to think and whether they take sampling settings.
Their names do not say which, but their errors do.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from gateway.wire.json_object import JsonObject

Change: TypeAlias = Callable[[JsonObject], JsonObject]
"""Returns the very same body when it has nothing to change."""


class RetryRewrite(NamedTuple):
    wording: str
    """A regular expression for the message of a 400."""
    change: Change
    is_learned: bool = True
    """The refusal tells of the model, and not of one conversation, so later requests get the change too."""


RetryRewrites: TypeAlias = tuple[RetryRewrite, ...]
"""Of those for one message, the first that changes the body is tried."""


def without(body: JsonObject, *names: str) -> JsonObject:
    return body.changed({}, without=names) if any(name in body for name in names) else body


def dropping(*names: str) -> Change:
    return lambda body: without(body, *names)
