"""A Converse body in Anthropic's terms, so that the rules for Claude are written once."""

from functools import partial

from gateway.protocols.anthropic.retry_rewrites import TRANSLATED
from gateway.protocols.retry_rewrites import Change, RetryRewrites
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


def change_settings(change: Change, body: JsonObject, **context: object) -> JsonObject:
    """Apply a change that knows the settings by Anthropic's names. It can only read the `context`."""
    found = {name: (body.get(section) or {}).get(field) for name, (section, field) in _PLACES.items()}
    settings = JsonObject(without_none(**found, **context, output_config=body.get("outputConfig")))
    changed = change(settings)
    return body if changed is settings else _with_settings(body, changed)


def _with_settings(body: JsonObject, settings: JsonObject) -> JsonObject:
    sections = {section: dict(body.get(section) or {}) for section, _ in _PLACES.values()}
    for name, (section, field) in _PLACES.items():
        sections[section][field] = settings.get(name)
    sections = {name: without_none(**fields) for name, fields in sections.items()}
    sections["outputConfig"] = settings.get("output_config")
    return body.changed(sections, without=[name for name, fields in sections.items() if not fields])


def _rewritten(change: Change, body: JsonObject) -> JsonObject:
    return change_settings(change, body, messages=outline(body.get("messages")))


RETRY_REWRITES: RetryRewrites = tuple(
    rewrite._replace(change=partial(_rewritten, rewrite.change)) for rewrite in TRANSLATED
)
