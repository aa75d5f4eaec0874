"""Writes a neutral answer as a chat completion. The stream writer shares these functions."""

import time

from gateway.core.chat import Answer, Reasoning, Signature, Text, ToolCall
from gateway.protocols.openai import thinking_blocks
from gateway.protocols.openai.usage import write_usage
from gateway.protocols.signatures import call_id_with
from gateway.protocols.values import Json, new_id


def write_answer(answer: Answer) -> Json:
    choice = {"index": 0, "message": _message(answer), "logprobs": None, "finish_reason": answer.finish}
    completion = {**write_envelope("chat.completion", answer.id, answer.model), "choices": [choice]}
    if usage := write_usage(answer.usage):
        completion["usage"] = usage
    return completion


def write_envelope(kind: str, id: str, model: str) -> Json:
    return {"id": id or new_id("chatcmpl-"), "object": kind, "created": int(time.time()), "model": model}


def _message(answer: Answer) -> Json:
    text = "".join(part.text for part in answer.parts if isinstance(part, Text))
    thoughts = [part for part in answer.parts if isinstance(part, Reasoning)]
    calls = [part for part in answer.parts if isinstance(part, ToolCall)]
    message: Json = {"role": "assistant", "content": text or (None if calls else "")}
    if reasoning := "".join(thought.text for thought in thoughts):
        message |= write_reasoning(reasoning)
    if blocks := _signed_blocks(answer):
        message[thinking_blocks.FIELD] = blocks
    if calls:
        message["tool_calls"] = [write_call(c.id, c.signature, c.name, c.arguments or "{}") for c in calls]
    return message


def _signed_blocks(answer: Answer) -> list[Json]:
    blocks, calls = [], 0
    for part in answer.parts:
        if isinstance(part, ToolCall):
            calls += 1
        elif isinstance(part, Reasoning) and part.signature:
            blocks.append(thinking_blocks.write_block(part.text, part.signature, part.redacted, calls))
    return blocks


def write_reasoning(text: str) -> Json:
    """Clients read one name or the other."""
    return {"reasoning_content": text, "reasoning": text}


def write_call(id: str, signature: Signature | None, name: str, arguments: str) -> Json:
    function = {"name": name, "arguments": arguments}
    return {"id": call_id_with(id, signature), "type": "function", "function": function}
