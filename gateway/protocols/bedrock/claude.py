"""A Converse body in Anthropic's terms, so that the rules for Claude are written once."""

from gateway.protocols.values import Json, without_none
from gateway.wire.json_object import JsonObject

_TYPES = {"reasoningContent": "thinking", "toolResult": "tool_result"}
_PLACES = {
    "max_tokens": ("inferenceConfig", "maxTokens"),
    "temperature": ("inferenceConfig", "temperature"),
    "top_p": ("inferenceConfig", "topP"),
    "top_k": ("additionalModelRequestFields", "top_k"),
    "thinking": ("additionalModelRequestFields", "thinking"),
}


def outline(turns: list[Json]) -> list[Json]:
    """Converse's turns, with no more than the Anthropic type of each block."""
    return [turn | {"content": [{"type": _TYPES.get(*block)} for block in turn["content"]]} for turn in turns]


def settings_of(body: JsonObject) -> JsonObject:
    """The settings under Anthropic's names, to which the remedies for Claude's refusals apply."""
    settings = {name: (body.get(section) or {}).get(field) for name, (section, field) in _PLACES.items()}
    return JsonObject(without_none(**settings, output_config=body.get("outputConfig")))


def with_settings(body: JsonObject, settings: JsonObject) -> JsonObject:
    sections = {section: dict(body.get(section) or {}) for section, _ in _PLACES.values()}
    for name, (section, field) in _PLACES.items():
        sections[section][field] = settings.get(name)
    sections = {name: without_none(**fields) for name, fields in sections.items()}
    sections["outputConfig"] = settings.get("output_config")
    return body.changed(sections, without=[name for name, fields in sections.items() if not fields])
