"""Changes to a request body that are tried after the backend rejects it with a 400.

The models of one provider differ in how they are told to think and whether they take sampling settings.
Their names do not say which, but their errors do.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from gateway.wire.json_object import JsonObject

Change: TypeAlias = Callable[[JsonObject], JsonObject]
"""It returns the same object when there is nothing to change."""


class RetryRewrite(NamedTuple):
    wording: str
    """A regular expression for the message of a 400."""
    change: Change
    is_learned: bool = True
    """The error is about the model and not one conversation, so later requests get the change too."""


RetryRewrites: TypeAlias = tuple[RetryRewrite, ...]
"""When several match an error, the first one that changes the body is used."""


def without(body: JsonObject, *names: str) -> JsonObject:
    return body.changed({}, without=names) if any(name in body for name in names) else body


def dropping(*names: str) -> Change:
    return lambda body: without(body, *names)
