"""The pieces of an answer for a Messages client, which plain and streamed answers share."""

import secrets
from typing import Any

import msgspec

from gateway.core.chat import FinishReason, Reasoning, Text, ToolCall
from gateway.core.usage import Usage
from gateway.protocols.anthropic.ids import write_call_id, write_signature
from gateway.protocols.anthropic.usage import write_usage

_decode_object = msgspec.json.Decoder(dict[str, Any]).decode


def write_message(id: str, model: str, usage: Usage) -> dict[str, Any]:
    """A message with no content yet."""
    return {
        "id": id if id.startswith("msg_") else f"msg_{id or secrets.token_hex(12)}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": write_usage(usage),
    }


def write_block(part: Text | Reasoning | ToolCall) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, ToolCall):
        id = write_call_id(part.id or f"toolu_{secrets.token_hex(12)}", part.signature)
        arguments = parse_arguments(part.arguments)
        # `input` must be an object. An empty one could run the tool, while this one fails its schema.
        input = {"INVALID_JSON": part.arguments} if arguments is None else arguments
        return {"type": "tool_use", "id": id, "name": part.name, "input": input}
    if part.redacted:
        return {"type": "redacted_thinking", "data": write_signature(part.signature)}
    return {"type": "thinking", "thinking": part.text, "signature": write_signature(part.signature)}


def write_stop(finish: FinishReason, stop_sequence: str | None, has_calls: bool) -> dict[str, Any]:
    if finish == "length":
        reason = "max_tokens"
    elif finish == "content_filter":
        reason = "refusal"
    elif has_calls:  # Engines say "stop" after a forced call, and clients run tools only on this.
        reason = "tool_use"
    else:
        reason = "stop_sequence" if stop_sequence else "end_turn"
    return {"stop_reason": reason, "stop_sequence": stop_sequence if reason == "stop_sequence" else None}


def parse_arguments(arguments: str) -> dict[str, Any] | None:
    """None unless they are a JSON object. No text at all is an empty one."""
    try:
        return _decode_object(arguments) if arguments.strip() else {}
    except (msgspec.MsgspecError, RecursionError):
        return None
