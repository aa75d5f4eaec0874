"""Repairs of tools' schemas, for chat completions and Responses alike."""

from collections.abc import Callable
from functools import partial
from typing import Any

from gateway.protocols import schemas
from gateway.protocols.repairs import Repair, body_repair, changing, when
from gateway.protocols.values import Json


def _of_schemas(name: str, change: Callable[[Any], Any]) -> Repair:
    def change_tool(tool: Json) -> Json:
        if "function" in tool:
            return tool | {"function": change_tool(tool["function"])}
        if "tools" in tool:  # A namespace.
            return tool | {"tools": list(map(change_tool, tool["tools"]))}
        return tool | {"parameters": change(tool["parameters"])} if "parameters" in tool else tool

    return body_repair(name, changing("tools", lambda tools: list(map(change_tool, tools))))


SCHEMA_RULES = (
    when(
        r"is not (a|valid) ['\"]?regex|[Ii]nvalid (regex|pattern)",
        _of_schemas("tool_pattern", partial(schemas.without_patterns, refused=schemas.UNICODE_CLASS)),
    ),
    when(
        r"look-?(around|ahead|behind)",
        _of_schemas("tool_lookaround", partial(schemas.without_patterns, refused=schemas.LOOKAROUND)),
    ),
    when(
        r"(any|one|all)Of.{0,80} top.level|must (have type |be a JSON Schema of 'type: )['\"]object",
        _of_schemas("tool_schema_root", schemas.with_object_root),
    ),
)
