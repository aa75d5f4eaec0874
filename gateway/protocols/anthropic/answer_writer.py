"""Writes a neutral answer as an Anthropic message. The stream writer shares these functions."""

from gateway.core.chat import Answer, FinishReason, Reasoning, Text, ToolCall
from gateway.core.usage import Usage
from gateway.protocols.anthropic.ids import write_call_id, write_signature
from gateway.protocols.anthropic.usage import write_usage
from gateway.protocols.values import Json, arguments_of, new_id


def write_answer(answer: Answer) -> Json:
    message = write_message(answer.id, answer.model, answer.usage or Usage())
    message["content"] = [write_block(part) for part in answer.parts if part != Text("")]
    has_calls = any(isinstance(part, ToolCall) for part in answer.parts)
    return message | write_stop(answer.finish, answer.stop_sequence, has_calls)


def write_message(id: str, model: str, usage: Usage) -> Json:
    """A message with no content yet."""
    return {
        "id": id if id.startswith("msg_") else f"msg_{id or new_id()}",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [],
        "stop_reason": None,
        "stop_sequence": None,
        "usage": write_usage(usage),
    }


def write_block(part: Text | Reasoning | ToolCall) -> Json:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, ToolCall):
        id = write_call_id(part.id or new_id("toolu_"), part.signature)
        return {"type": "tool_use", "id": id, "name": part.name, "input": arguments_of(part)}
    if part.redacted:
        return {"type": "redacted_thinking", "data": write_signature(part.signature)}
    return {"type": "thinking", "thinking": part.text, "signature": write_signature(part.signature)}


def write_stop(finish: FinishReason, stop_sequence: str | None, has_calls: bool) -> Json:
    if finish == "length":
        reason = "max_tokens"
    elif finish == "content_filter":
        reason = "refusal"
    elif has_calls:  # Engines report "stop" after a forced call, but clients need "tool_use".
        reason = "tool_use"
    else:
        reason = "stop_sequence" if stop_sequence else "end_turn"
    return {"stop_reason": reason, "stop_sequence": stop_sequence if reason == "stop_sequence" else None}
