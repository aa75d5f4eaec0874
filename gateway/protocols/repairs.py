"""Repairs: changes that make a request acceptable to a model, and keep as close to its meaning as it allows.

Models differ in what they accept. Their names do not say how, but their refusals do. A codec lists the rules
for its format, and `backends/repairer.py` applies them and remembers what worked.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from gateway.core.errors import GatewayError
from gateway.protocols.errors import MAX_MESSAGE
from gateway.protocols.refusals import is_general, nearest_efforts, output_cap, refused_fields
from gateway.protocols.values import without_none
from gateway.wire.json_object import JsonObject

if TYPE_CHECKING:
    from gateway.protocols.payload import Payload

MAX_OUTPUT_TOKENS = "max_output_tokens"
"""The name of the repair that lowers the token maximum to the model's cap."""

Change: TypeAlias = Callable[[JsonObject], JsonObject]
"""It returns the same object when there is nothing to change."""


class Repair(NamedTuple):
    name: str
    """Its label in the metric."""
    apply: Callable[[Payload], Payload]
    """It returns the same object when there is nothing to change."""
    is_learned: bool = True
    """The refusal was about the model and not one conversation, so later requests get the repair too."""
    detail: object = None
    """Tells apart repairs of one name."""
    probe: Payload | None = None
    """A plain request that must be refused too, when the refusal may have been this request's own doing."""

    @property
    def key(self) -> tuple[str, object]:
        return self.name, self.detail


Rule: TypeAlias = Callable[[GatewayError, "Payload"], Sequence[Repair]]
"""The repairs that a refusal calls for. The first rule whose repairs change anything is used."""


def body_repair(name: str, change: Change, *, is_learned: bool = True, detail: object = None) -> Repair:
    return Repair(name, lambda payload: payload.with_body(change(payload.body)), is_learned, detail)


def when(wording: str | re.Pattern[str], repair: Repair) -> Rule:
    """`wording` is a regular expression for the refusal's message."""
    return lambda error, payload: [repair] if re.search(wording, error.message[:MAX_MESSAGE]) else []


def when_field_is_refused(**repairs: Repair) -> Rule:
    """Each keyword is the name of a field, and its value is the repair for a refusal of that field."""
    return lambda error, payload: [repairs[name] for name in refused_fields(error) if name in repairs]


def when_effort_is_refused(
    read: Callable[[JsonObject], object], write: Callable[[JsonObject, str | None], JsonObject]
) -> Rule:
    """Move to the nearest level that the refusal lists, or else to none. Other levels are left alone."""

    def rule(error: GatewayError, payload: Payload) -> list[Repair]:
        refused = read(payload.body)
        if (levels := nearest_efforts(error, refused)) is None:
            return []

        def change(body: JsonObject) -> JsonObject:
            return write(body, next(iter(levels), None)) if read(body) == refused else body

        is_learned = is_general(error, payload.body.names())
        return [body_repair("effort", change, is_learned=is_learned, detail=refused)]

    return rule


def when_maximum_is_refused(error: GatewayError, payload: Payload) -> list[Repair]:
    if not (cap := output_cap(error, payload.max_tokens or 0)):
        return []
    is_learned = is_general(error, payload.body.names())
    return [Repair(MAX_OUTPUT_TOKENS, lambda payload: payload.capped_at(cap), is_learned)]


def without(body: JsonObject, *names: str) -> JsonObject:
    return body.changed({}, without=names) if any(name in body for name in names) else body


def read_option(body: JsonObject, name: str, option: str) -> object:
    """One value of the object in the field `name`, such as the `effort` of `reasoning`."""
    options = body.get(name)
    return options.get(option) if isinstance(options, dict) else None


def with_option(body: JsonObject, name: str, option: str, value: object) -> JsonObject:
    """None removes the option, and also the field if that leaves it empty."""
    options = without_none(**body.get(name) | {option: value})
    return body.changed({name: options}) if options else without(body, name)


def dropping(*names: str) -> Change:
    return lambda body: without(body, *names)


def changing(name: str, change: Callable[[Any], object]) -> Change:
    """Change one field's value. A value of a shape that `change` cannot handle is sent unchanged."""

    def change_field(body: JsonObject) -> JsonObject:
        if (value := body.get(name)) is None:
            return body
        try:
            changed = change(value)
        except (LookupError, TypeError, AttributeError, ValueError):
            return body
        return body if changed == value else body.changed({name: changed})

    return change_field
