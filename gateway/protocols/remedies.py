"""What to send instead when a model refuses a hint.

The models of one provider differ in how they are told to think and whether they take sampling settings.
Their names do not say which, but their errors do.
"""

from collections.abc import Callable, Mapping
from typing import TypeAlias

from gateway.wire.json_object import JsonObject

Remedy: TypeAlias = Callable[[JsonObject], JsonObject]
"""Returns the very same body when it has nothing to change."""

Remedies: TypeAlias = Mapping[str, Remedy]
"""By a regular expression for the message of a 400."""


def without(body: JsonObject, *names: str) -> JsonObject:
    return body.changed({}, without=names) if any(name in body for name in names) else body


def dropping(*names: str) -> Remedy:
    return lambda body: without(body, *names)
