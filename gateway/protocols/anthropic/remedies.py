"""Hints that some Claude models refuse, and a translated body without them.

Models differ in how they are told to think and whether they take sampling settings. Their names do not
say which, but their errors do.
"""

import re
from collections.abc import Callable
from typing import TypeAlias

from gateway.core.errors import GatewayError
from gateway.protocols.anthropic.thinking import ADAPTIVE, budget_of, with_budget
from gateway.wire.json_object import JsonObject

Remedy: TypeAlias = Callable[[JsonObject], JsonObject]
"""Returns the same body when it has nothing to change."""


def remedy_for(error: GatewayError) -> Remedy | None:
    if error.status != 400:
        return None
    return next((remedy for wording, remedy in _REMEDIES.items() if re.search(wording, error.message)), None)


def _thinking_type(body: JsonObject) -> object:
    thinking = body.get("thinking")
    return thinking.get("type") if isinstance(thinking, dict) else None


def _without(body: JsonObject, *names: str) -> JsonObject:
    return body.changed({}, without=names) if any(name in body for name in names) else body


def _think_on_budget(body: JsonObject) -> JsonObject:
    if _thinking_type(body) != "adaptive":
        return body
    budget = budget_of((body.get("output_config") or {}).get("effort"))
    thinking = with_budget(budget, body.get("max_tokens") or 0)
    return body.changed({"thinking": thinking}) if thinking else _without(body, "thinking")


def _think_adaptively(body: JsonObject) -> JsonObject:
    if _thinking_type(body) != "enabled":
        return body
    return body.changed({"thinking": ADAPTIVE})


def _let_it_think(body: JsonObject) -> JsonObject:
    return _without(body, "thinking") if _thinking_type(body) == "disabled" else body


def _think_between_tools(body: JsonObject) -> JsonObject:
    if _thinking_type(body) != "disabled":
        return body
    return body.changed({"thinking": {"type": "between_tools"}})


def _drop_effort(body: JsonObject) -> JsonObject:
    config = body.get("output_config") or {}
    if "effort" not in config:
        return body
    body = _think_on_budget(body)  # A model without effort has no adaptive thinking either.
    rest = {name: value for name, value in config.items() if name != "effort"}
    return body.changed({"output_config": rest}) if rest else _without(body, "output_config")


def _drop_top_p(body: JsonObject) -> JsonObject:
    return _without(body, "top_p") if "temperature" in body else body


def _drop_sampling(body: JsonObject) -> JsonObject:
    return _without(body, "temperature", "top_p", "top_k")


_REMEDIES: dict[str, Remedy] = {
    r"adaptive thinking is not supported|thinking\.type\.adaptive.? is not supported": _think_on_budget,
    r"thinking\.type\.enabled.? is not supported": _think_adaptively,
    r"thinking\.type\.disabled.? is not supported": _let_it_think,
    r"To turn thinking off .*between_tools": _think_between_tools,
    r"does not support the effort parameter": _drop_effort,
    r"`temperature` and `top_p` cannot both be specified": _drop_top_p,
    r"`(temperature|top_p|top_k)` is deprecated for this model": _drop_sampling,
}
