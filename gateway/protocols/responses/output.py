"""A response object and its output items."""

import time
from typing import Any

from gateway.core.chat import FinishReason
from gateway.core.usage import Usage
from gateway.protocols.openai.values import new_id
from gateway.protocols.responses.tools import TOOL_SEARCH, Origin, custom_input, parse_arguments
from gateway.protocols.responses.usage import write_usage
from gateway.wire.json_object import JsonObject

# Settings that a response repeats from its request, with their defaults.
_ECHOED: dict[str, Any] = {
    "instructions": None,
    "max_output_tokens": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "reasoning": None,
    "temperature": None,
    "text": {"format": {"type": "text"}},
    "tool_choice": "auto",
    "tools": [],
    "top_p": None,
}
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_CALL_ID_PREFIXES = {"function": "fc_", "custom": "ctc_", TOOL_SEARCH: "tsc_"}


def new_response(request: JsonObject, model: str) -> dict[str, Any]:
    settings = {name: request.get(name) for name in _ECHOED}
    return {
        "id": new_id("resp_"),
        "object": "response",
        "created_at": int(time.time()),
        "status": "in_progress",
        "model": model,
        "output": [],
        "error": None,
        "incomplete_details": None,
        "usage": None,
        "store": False,
        **_ECHOED,
        **{name: value for name, value in settings.items() if value is not None},
    }


def final_status(finish: FinishReason) -> str:
    return "incomplete" if finish in _INCOMPLETE_REASONS else "completed"


def finished_response(
    response: dict[str, Any], output: list[dict[str, Any]], finish: FinishReason, usage: Usage | None
) -> dict[str, Any]:
    reason = _INCOMPLETE_REASONS.get(finish)
    return response | {
        "status": final_status(finish),
        "output": output,
        "incomplete_details": {"reason": reason} if reason else None,
        "usage": write_usage(usage),
    }


def text_part(text: str) -> dict[str, Any]:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def write_message(id: str, text: str, status: str) -> dict[str, Any]:
    content = [text_part(text)] if text else []
    return {"id": id, "type": "message", "role": "assistant", "status": status, "content": content}


def new_call_item_id(tool: Origin) -> str:
    return new_id(_CALL_ID_PREFIXES[tool.kind])


def write_call(id: str, call_id: str, tool: Origin, arguments: str, status: str) -> dict[str, Any]:
    """The call in the shape of the tool that the client declared."""
    item: dict[str, Any] = {"id": id, "call_id": call_id, "status": status}
    if tool.kind == TOOL_SEARCH:
        return item | {
            "type": "tool_search_call",
            "execution": "client",
            "arguments": parse_arguments(arguments) or {},
        }
    item["name"] = tool.name
    if tool.namespace:
        item["namespace"] = tool.namespace
    if tool.kind == "custom":
        return item | {"type": "custom_tool_call", "input": custom_input(arguments)}
    return item | {"type": "function_call", "arguments": arguments or ("{}" if status == "completed" else "")}
