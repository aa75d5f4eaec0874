"""Writes a neutral answer as a response object. The stream writer shares these functions."""

import time
from collections.abc import Iterator
from itertools import groupby

from gateway.core.chat import Answer, FinishReason, Reasoning, Text, ToolCall
from gateway.core.usage import Usage
from gateway.protocols.fields import Fields
from gateway.protocols.responses.ids import new_response_id
from gateway.protocols.responses.reasoning import new_reasoning_id, write_reasoning
from gateway.protocols.responses.tools import TOOL_SEARCH, ClientTool, ToolSet, custom_input
from gateway.protocols.responses.usage import write_usage
from gateway.protocols.signatures import call_id_with
from gateway.protocols.values import Json, new_id, parse_object, without_none
from gateway.wire.json_object import JsonObject

# Settings that a response repeats from its request, with their defaults.
_ECHOED: Json = {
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


def write_answer(request: JsonObject, answer: Answer) -> Json:
    has_calls = any(isinstance(part, ToolCall) for part in answer.parts)
    tool_set = ToolSet(Fields(request if has_calls else {}))
    parts = list(_with_texts_joined(answer))
    # Only the last item can have been cut short.
    output = [_item(part, tool_set, "completed") for part in parts[:-1]]
    output += [_item(part, tool_set, final_status(answer.finish)) for part in parts[-1:]]
    return finished_response(new_response(request, answer.model), output, answer.finish, answer.usage)


def _with_texts_joined(answer: Answer) -> Iterator[Text | Reasoning | ToolCall]:
    for kind, parts in groupby(answer.parts, type):
        if kind is not Text:
            yield from parts
        elif text := "".join(part.text for part in parts if isinstance(part, Text)):
            yield Text(text)


def _item(part: Text | Reasoning | ToolCall, tool_set: ToolSet, status: str) -> Json:
    if isinstance(part, Text):
        return write_message(new_id("msg_"), part.text, status)
    if isinstance(part, Reasoning):
        return write_reasoning(new_reasoning_id(), part.text, part.signature, part.redacted)
    tool = tool_set.client_tool(part.name)
    call_id = call_id_with(part.id, part.signature)
    return write_call(new_call_item_id(tool), call_id, tool, part.arguments, status)


def new_response(request: JsonObject, model: str) -> Json:
    settings = {name: request.get(name) for name in _ECHOED}
    return {
        "id": new_response_id(),
        "object": "response",
        "created_at": int(time.time()),
        "status": "in_progress",
        "model": model,
        "output": [],
        "error": None,
        "incomplete_details": None,
        "usage": None,
        "store": False,
        **_ECHOED | without_none(**settings),
    }


def final_status(finish: FinishReason) -> str:
    return "incomplete" if finish in _INCOMPLETE_REASONS else "completed"


def finished_response(response: Json, output: list[Json], finish: FinishReason, usage: Usage | None) -> Json:
    reason = _INCOMPLETE_REASONS.get(finish)
    return response | {
        "status": final_status(finish),
        "output": output,
        "incomplete_details": {"reason": reason} if reason else None,
        "usage": write_usage(usage),
    }


def text_part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def write_message(id: str, text: str, status: str) -> Json:
    content = [text_part(text)] if text else []
    return {"id": id, "type": "message", "role": "assistant", "status": status, "content": content}


def new_call_item_id(tool: ClientTool) -> str:
    return new_id(_CALL_ID_PREFIXES[tool.kind])


def write_call(id: str, call_id: str, tool: ClientTool, arguments: str, status: str) -> Json:
    """The call in the shape of the tool that the client declared."""
    item: Json = {"id": id, "call_id": call_id, "status": status}
    if tool.kind == TOOL_SEARCH:
        query = parse_object(arguments) or {}
        return item | {"type": "tool_search_call", "execution": "client", "arguments": query}
    item["name"] = tool.name
    if tool.namespace:
        item["namespace"] = tool.namespace
    if tool.kind == "custom":
        return item | {"type": "custom_tool_call", "input": custom_input(arguments)}
    return item | {"type": "function_call", "arguments": arguments or ("{}" if status == "completed" else "")}
