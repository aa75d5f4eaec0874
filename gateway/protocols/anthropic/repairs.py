"""Repairs of settings, schemas and histories that some Claude models refuse."""

from gateway.protocols import schemas
from gateway.protocols.anthropic.history import repair_history, without_thinking_blocks
from gateway.protocols.anthropic.thinking import ADAPTIVE, budget_of, with_budget, without_late_thinking
from gateway.protocols.repairs import (
    Change,
    body_repair,
    changing,
    dropping,
    read_option,
    when,
    when_effort_is_refused,
    when_field_is_refused,
    when_maximum_is_refused,
    with_option,
    without,
)
from gateway.protocols.values import Json, without_none
from gateway.wire.json_object import JsonObject


def read_effort(body: JsonObject) -> str | None:
    effort = read_option(body, "output_config", "effort")
    return effort if isinstance(effort, str) else None


def write_effort(body: JsonObject, level: str | None) -> JsonObject:
    if level is None:
        body = _adaptive_to_budget(body)  # A model without effort has no adaptive thinking either.
    return with_option(body, "output_config", "effort", level)


def _adaptive_to_budget(body: JsonObject) -> JsonObject:
    if read_option(body, "thinking", "type") != "adaptive":
        return body
    thinking = with_budget(budget_of(read_effort(body)), int(body.get("max_tokens") or 0))
    if thinking is None:
        return without(body, "thinking")
    return without_late_thinking(body.changed({"thinking": thinking}))


def _replacing_thinking(refused_type: str, replacement: Json | None) -> Change:
    def change(body: JsonObject) -> JsonObject:
        if read_option(body, "thinking", "type") != refused_type:
            return body
        return body.changed({"thinking": replacement}) if replacement else without(body, "thinking")

    return change


def _drop_top_p(body: JsonObject) -> JsonObject:
    return without(body, "top_p") if "temperature" in body else body


def _reshape_schemas(body: JsonObject) -> JsonObject:
    def of_format(format: Json) -> Json:
        return format | {"schema": schemas.for_claude(format["schema"])}

    def of_tool(tool: Json) -> Json:
        if not tool.get("strict"):
            return tool
        return tool | {"input_schema": schemas.for_claude(tool["input_schema"])}

    body = changing("output_config", lambda config: config | {"format": of_format(config["format"])})(body)
    body = changing("output_format", of_format)(body)
    return changing("tools", lambda tools: list(map(of_tool, tools)))(body)


def _with_object_roots(tools: list[Json]) -> list[Json]:
    return [
        tool | {"input_schema": schemas.with_object_root(tool["input_schema"])}
        if "input_schema" in tool
        else tool
        for tool in tools
    ]


def _without_strict(tools: list[Json]) -> list[Json]:
    """Built-in tools are left alone, because a refusal of their `strict` says nothing about the model."""
    return [without_none(**tool | {"strict": None}) if "input_schema" in tool else tool for tool in tools]


_NO_ADAPTIVE = r"(adaptive thinking|thinking\.type\.adaptive.?) is not supported|Input tag 'adaptive'"
SETTING_CHANGES: dict[str, tuple[str, Change]] = {
    "thinking_budget": (_NO_ADAPTIVE, _adaptive_to_budget),
    "adaptive_thinking": (
        r"thinking\.type\.enabled.? is not supported",
        _replacing_thinking("enabled", ADAPTIVE),
    ),
    "default_thinking": (
        r"thinking\.type\.disabled.? is not supported",
        _replacing_thinking("disabled", None),
    ),
    "thinking_between_tools": (
        r"To turn thinking off .*between_tools",
        _replacing_thinking("disabled", {"type": "between_tools"}),
    ),
    "no_top_p": (r"`temperature` and `top_p` cannot both be specified", _drop_top_p),
    "no_sampling": (
        r"`(temperature|top_p|top_k)` is deprecated for this model",
        dropping("temperature", "top_p", "top_k"),
    ),
}
"""By the repair's name: the refusal's wording, and the change. Converse uses them too."""

_COMMON = (
    when(
        r"Invalid `signature` in `thinking`|`redacted_thinking` blocks .{0,40}cannot be modified",
        body_repair("no_thinking_blocks", without_thinking_blocks, is_learned=False),
    ),
    when_effort_is_refused(read_effort, write_effort),
    when_field_is_refused(strict=body_repair("no_strict", changing("tools", _without_strict))),
    when_maximum_is_refused,
)
# A Messages client's sampling settings are left alone, but its history may come from another backend.
RELAYED = (
    when(r"Expected `thinking`.{0,30} but found", body_repair("late_thinking", without_late_thinking)),
    when(
        r"text content blocks must (contain non-whitespace|be non-empty)|tool_use`? ids must be unique",
        body_repair("history", repair_history, is_learned=False),
    ),
    when(_NO_ADAPTIVE, body_repair("thinking_budget", _adaptive_to_budget)),
    when(
        r"(any|one|all)Of.{0,30} top level",
        body_repair("tool_schema_root", changing("tools", _with_object_roots)),
    ),
    # It is not learned, because it also loosens constraints that the model may have accepted.
    when(
        r"format\.schema|For '\w+' type,|'oneOf' is not supported",
        body_repair("output_schema", _reshape_schemas, is_learned=False),
    ),
    *_COMMON,
)
TRANSLATED = (
    *(when(wording, body_repair(name, change)) for name, (wording, change) in SETTING_CHANGES.items()),
    *_COMMON,
)
