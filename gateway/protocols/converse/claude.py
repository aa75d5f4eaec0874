"""Claude's own settings inside a Converse body."""

from typing import Any

from gateway.core.chat import Chat
from gateway.protocols.anthropic.thinking import budget_of, claude_effort, with_budget
from gateway.protocols.anthropic.translator import DEFAULT_MAX_TOKENS
from gateway.protocols.turns import without_none
from gateway.wire.json_object import JsonObject

Json = dict[str, Any]

_PLACES = {
    "max_tokens": ("inferenceConfig", "maxTokens"),
    "temperature": ("inferenceConfig", "temperature"),
    "top_p": ("inferenceConfig", "topP"),
    "top_k": ("additionalModelRequestFields", "top_k"),
    "thinking": ("additionalModelRequestFields", "thinking"),
}


def thinking_fields(chat: Chat, messages: list[Json]) -> tuple[Json | None, int | None]:
    """Claude's `thinking`, left out where Claude would refuse it, and the maximum that goes with it."""
    asked, max_tokens = chat.thinking, chat.max_tokens
    if asked is None:
        return None, max_tokens
    if not asked.enabled:
        return {"type": "disabled"}, max_tokens
    forces_call = chat.tool_choice is not None and chat.tool_choice.mode == "required"
    if forces_call or messages[-1]["role"] == "assistant" or _loop_lacks_thinking(messages):
        return None, max_tokens
    if max_tokens is None:  # Bedrock's own default may be below the budget.
        max_tokens = DEFAULT_MAX_TOKENS + (asked.budget_tokens or budget_of(claude_effort(asked.effort)))
    if asked.budget_tokens:
        return with_budget(asked.budget_tokens, max_tokens), max_tokens
    return {"type": "adaptive", "display": "summarized"}, max_tokens


def _loop_lacks_thinking(messages: list[Json]) -> bool:
    lacks = False
    for message in reversed(messages):
        if message["role"] == "assistant":
            lacks = "reasoningContent" not in message["content"][0]
        elif not any("toolResult" in block for block in message["content"]):
            break
    return lacks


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
