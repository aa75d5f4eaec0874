"""Maps a Converse body to Anthropic's field names, so that the rules for Claude apply to both."""

from gateway.protocols.repairs import Change
from gateway.protocols.values import Json, without_none
from gateway.wire.json_object import JsonObject

_TYPES = {"reasoningContent": "thinking", "toolResult": "tool_result"}
_CONVERSE_PATHS = {
    "max_tokens": ("inferenceConfig", "maxTokens"),
    "temperature": ("inferenceConfig", "temperature"),
    "top_p": ("inferenceConfig", "topP"),
    "top_k": ("additionalModelRequestFields", "top_k"),
    "thinking": ("additionalModelRequestFields", "thinking"),
}


def as_anthropic(turns: list[Json]) -> list[Json]:
    """Reduce each block of Converse's turns to its Anthropic `type`."""
    return [turn | {"content": [{"type": _TYPES.get(*block)} for block in turn["content"]]} for turn in turns]


def change_settings(change: Change, body: JsonObject, **context: object) -> JsonObject:
    """Apply a change that was written for a Messages body. `context` adds read-only fields."""
    found = {name: (body.get(section) or {}).get(field) for name, (section, field) in _CONVERSE_PATHS.items()}
    settings = JsonObject(without_none(**found, **context, output_config=body.get("outputConfig")))
    changed = change(settings)
    return body if changed is settings else _with_settings(body, changed)


def _with_settings(body: JsonObject, settings: JsonObject) -> JsonObject:
    sections = {section: dict(body.get(section) or {}) for section, _ in _CONVERSE_PATHS.values()}
    for name, (section, field) in _CONVERSE_PATHS.items():
        sections[section][field] = settings.get(name)
    sections = {name: without_none(**fields) for name, fields in sections.items()}
    sections["outputConfig"] = settings.get("output_config")
    return body.changed(sections, without=[name for name, fields in sections.items() if not fields])
