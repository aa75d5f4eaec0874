"""A fake of Ollama's /api/chat, for tools and reasoning, which the small real model has not."""

import json

from tests.support.anthropic_backend import CALLS, FINAL_TEXT, PREAMBLE, THOUGHT, is_answered

NDJSON = "application/x-ndjson"
MODEL = "ollama-served"

_FIELDS = {"model", "messages", "tools", "format", "options", "stream", "think", "truncate", "shift"}
_MESSAGE_FIELDS = {"role", "content", "thinking", "images", "tool_calls", "tool_name", "tool_call_id"}


def check_request(body):
    """Ollama itself would ignore a misspelt field."""
    assert body.keys() <= _FIELDS and body["truncate"] is False and body["shift"] is False
    for message in body["messages"]:
        assert message.keys() <= _MESSAGE_FIELDS and isinstance(message["content"], str)
        assert all(isinstance(call["function"]["arguments"], dict) for call in message.get("tool_calls", []))


def response(reason="stop", **message):
    whole = {"model": MODEL, "message": {"role": "assistant", "content": "", **message}, "done": bool(reason)}
    return whole | ({"done_reason": reason, "prompt_eval_count": 40, "eval_count": 30} if reason else {})


def line(value):
    return json.dumps(value, ensure_ascii=False).encode() + b"\n"


def lines(whole):
    message, pieces = whole["message"], []
    for name in ("thinking", "content"):
        text = message.get(name, "")
        pieces += [{name: text[at : at + 7]} for at in range(0, len(text), 7)]
    pieces += [{"tool_calls": [call]} for call in message.get("tool_calls", [])]
    return [*(line(response(None, **piece)) for piece in pieces), line(response(whole["done_reason"]))]


def tool_loop_answer(body):
    last = body["messages"][-1]
    if (last["role"] == "tool" and is_answered(last)) or "tools" not in body:
        return response(content=FINAL_TEXT)
    calls = [{"function": {"name": call["name"], "arguments": call["input"]}} for call in CALLS]
    return response(thinking=THOUGHT, content=PREAMBLE, tool_calls=calls)


async def ollama_chat(exchange):
    body = exchange.json
    try:
        assert exchange.path == "/api/chat"
        check_request(body)
    except (AssertionError, KeyError) as refusal:
        await exchange.reply({"error": repr(refusal)}, 400)
        return
    whole = tool_loop_answer(body)
    await (exchange.stream(lines(whole), NDJSON) if body.get("stream", True) else exchange.reply(whole))
