"""The models that a body names besides its `model`, which a backend may call on the client's behalf."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gateway.core.errors import invalid_request
from gateway.wire.json_object import JsonObject

MAX_OTHER_MODELS = 64

_FALLBACK_FIELDS = ("fallbacks", "models", "context_window_fallbacks", "content_policy_fallbacks")
"""Anthropic's, OpenRouter's and LiteLLM's."""
_ADAPTER_FIELDS = ("lora_path",)
"""SGLang's. An adapter answers in place of the model, so it uses no further tokens."""
_ALL_FIELDS = frozenset({*_FALLBACK_FIELDS, *_ADAPTER_FIELDS, "tools", "input"})


@dataclass(slots=True)
class OtherModel:
    name: str
    field: str
    max_tokens: int | None = None
    generates: bool = True


def other_models(body: JsonObject) -> list[OtherModel]:
    found: list[OtherModel] = []
    if _ALL_FIELDS.isdisjoint(body.names()):
        return found
    for other in _find(body):
        if len(found) == MAX_OTHER_MODELS:
            raise invalid_request(
                f"The request names more than {MAX_OTHER_MODELS} other models.", other.field
            )
        found.append(other)
    return found


def _find(body: JsonObject) -> Iterator[OtherModel]:
    for field in _FALLBACK_FIELDS:
        yield from _named_in(body.get(field), field)
    for field in _ADAPTER_FIELDS:
        yield from (
            OtherModel(each.name, field, generates=False) for each in _named_in(body.get(field), field)
        )
    # Hosted tools, such as an advisor or image generation. Responses also takes tools inside input items.
    for tools in (body.get("tools"), *(item.get("tools") for item in _objects(body.get("input")))):
        for tool in _objects(tools):
            if type(tool.get("model")) is str:
                yield from _named_in(tool, "tools")


def _named_in(value: Any, field: str) -> Iterator[OtherModel]:
    """A name, an object with a `model`, or any list or mapping of those."""
    if type(value) is str and value:
        yield OtherModel(value, field)
    elif type(value) is dict and type(value.get("model")) is str:
        maximum = value.get("max_tokens")
        yield OtherModel(value["model"], field, maximum if type(maximum) is int and maximum > 0 else None)
    elif isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _named_in(item, field)


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in value if type(item) is dict] if type(value) is list else []
