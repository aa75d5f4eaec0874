"""The models that a body names besides its `model`, which a backend may call on the client's behalf."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from gateway.auth.keys import Key
from gateway.core.errors import invalid_request, model_not_found, unsupported
from gateway.wire.json_object import JsonObject

MAX_OTHER_MODELS = 64
MAX_VALUES = 1024
"""In one field that lists models."""

_FALLBACK_FIELDS = ("fallbacks", "models", "context_window_fallbacks", "content_policy_fallbacks")
"""Anthropic's, OpenRouter's and LiteLLM's."""
_ADAPTER_FIELD = "lora_path"
"""SGLang's. An adapter answers in place of the model, so it uses no further tokens."""
_ALL_FIELDS = frozenset({*_FALLBACK_FIELDS, _ADAPTER_FIELD, "tools", "input"})


@dataclass(slots=True)
class _OtherModel:
    name: str
    field: str
    max_tokens: int | None = None


def check_other_models(
    body: JsonObject, own_model: str, key: Key, resolve: Callable[[str], str]
) -> list[int | None]:
    """Refuse any that the key may not use. Returns the token maximum of each that would generate."""
    maximums: list[int | None] = []
    if _ALL_FIELDS.isdisjoint(body.names()):
        return maximums
    for position, other in enumerate(_find(body)):
        if position == MAX_OTHER_MODELS:
            message = f"The request names more than {MAX_OTHER_MODELS} other models."
            raise invalid_request(message, other.field)
        # The backend reads the name as it was written, so an alias must pass under both of its names.
        for name in (other.name, resolve(other.name)):
            if name != own_model:
                _check(other, name, own_model, key)
        if other.field != _ADAPTER_FIELD:
            maximums.append(other.max_tokens)
    return maximums


def _check(other: _OtherModel, name: str, own_model: str, key: Key) -> None:
    if not key.may_use(name):
        raise model_not_found(other.name, other.field)
    if key.has_budget:
        message = f"This key has a budget, and the gateway has no price for the model in {other.field}."
        raise unsupported(message, other.field)
    if not set(key.quotas_on(name)) <= set(key.quotas_on(own_model)):
        raise unsupported(f"The model in {other.field} has limits of its own. Call it directly.", other.field)


def _find(body: JsonObject) -> Iterator[_OtherModel]:
    for field in (*_FALLBACK_FIELDS, _ADAPTER_FIELD):
        if field in body:
            yield from _named_in(body.get(field), field)
    # Hosted tools, such as an advisor or image generation. Responses also takes tools inside input items.
    for tools in (body.get("tools"), *(item["tools"] for item in _objects_with(body.get("input"), "tools"))):
        for tool in _objects_with(tools, "model"):
            if type(tool["model"]) is str:
                yield from _named_in(tool, "tools")


def _named_in(listing: Any, field: str) -> Iterator[_OtherModel]:
    """A name, an object with a `model`, or any list or mapping of those."""
    values = [listing]
    for value in values:
        if type(value) is str and value:
            yield _OtherModel(value, field)
        elif type(value) is dict and type(value.get("model")) is str:
            maximum = value.get("max_tokens")
            yield _OtherModel(
                value["model"], field, maximum if type(maximum) is int and maximum > 0 else None
            )
        elif isinstance(value, list | dict):
            values.extend(value.values() if isinstance(value, dict) else value)
            if len(values) > MAX_VALUES:
                raise invalid_request(f"{field} has more than {MAX_VALUES} values.", field)


def _objects_with(items: Any, name: str) -> list[dict[str, Any]]:
    return [item for item in items if type(item) is dict and name in item] if type(items) is list else []
