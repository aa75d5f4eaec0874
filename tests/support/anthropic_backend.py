"""A fake of Anthropic's API that is as strict as the real one, and checks of what its clients are sent.

Shapes come from the `anthropic` SDK's own types. The rules that types cannot state come from its docs.
"""

import json
import re

import anthropic.types as sdk
import pydantic
from anthropic.lib.streaming._messages import accumulate_event
from anthropic.types import message_create_params
from anthropic.types.beta import message_count_tokens_params as beta_count_params
from anthropic.types.beta import message_create_params as beta_create_params

from tests.support.backend import sse
from tests.support.sdk_types import Invalid, check_type, require

MODEL = "claude-served"
SIGNATURE = "EqQBCkYIARgCKkD+sealed/by+Claude=="
THOUGHT = "I need the weather in both cities."
THINKING = {"type": "thinking", "thinking": THOUGHT, "signature": SIGNATURE}
CALLS = [
    {"type": "tool_use", "id": "toolu_01A", "name": "get_weather", "input": {"city": "Paris"}},
    {"type": "tool_use", "id": "toolu_01B", "name": "get_weather", "input": {"city": "東京"}},
]
TRY_AGAIN = "try-again"
PREAMBLE = "Let me check."
FINAL_TEXT = "Sunny in Paris, rain in 東京 ☔."
USAGE = {
    "input_tokens": 10,
    "cache_creation_input_tokens": 5,
    "cache_read_input_tokens": 25,
    "output_tokens": 30,
    "output_tokens_details": {"thinking_tokens": 12},
}
PROMPT_TOKENS = 40

# The API takes these on models that allow them, though the SDK no longer lists them.
_SAMPLING = {"temperature": float, "top_p": float, "top_k": int}
_HEADER_PARAMS = {"betas", "user_profile_id", "workspace_id"}


def check_request(body, *, counting=False, beta=False):
    """Raise `Invalid` unless Anthropic would accept this body. Unknown fields are refused at every depth."""
    require(not _HEADER_PARAMS & body.keys(), "a header is in the body")
    if counting:
        shape = (beta_count_params if beta else sdk).MessageCountTokensParams
        check_type(body, shape)
    else:
        params = beta_create_params if beta else message_create_params
        check_type({k: v for k, v in body.items() if k not in _SAMPLING}, params.MessageCreateParams)
        for name in _SAMPLING.keys() & body.keys():
            check_type(body[name], _SAMPLING[name], name)
        require(0 <= body.get("temperature", 1) <= 1, "temperature: range: 0..1")
    _check_turns(body["messages"])
    _check_thinking(body)
    for tool in body.get("tools", []):
        require(tool.get("input_schema", {"type": "object"}).get("type") == "object", "input_schema.type")


def _blocks(turn):
    content = turn.get("content", [])
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _check_turns(turns):
    require(turns, "messages: at least one message is required")
    seen, unanswered = set(), set()
    for turn in (turn for turn in turns if turn["role"] != "system"):
        blocks = _blocks(turn)
        require(blocks, "all messages must have non-empty content")
        leading = {block.get("tool_use_id") for block in blocks[: len(unanswered)]}
        results = [block for block in blocks if block["type"] == "tool_result"]
        require(leading == unanswered and len(results) == len(leading), "tool_result must follow tool_use")
        unanswered = set()
        for block in blocks + [inner for result in results for inner in _blocks(result)]:
            if block["type"] == "text":
                require(block["text"].strip(), "text content blocks must contain non-whitespace text")
            elif block["type"] == "thinking":
                require((block["thinking"], block["signature"]) == (THOUGHT, SIGNATURE), "Invalid signature")
            elif block["type"] == "tool_use":
                require(re.fullmatch(r"[a-zA-Z0-9_-]+", block["id"]), "tool_use.id: should match pattern")
                require(block["id"] not in seen, "tool_use ids must be unique")
                seen.add(block["id"])
                unanswered.add(block["id"])
    if turns[-1]["role"] == "assistant":
        text = _blocks(turns[-1])[-1].get("text", "")
        require(text == text.rstrip(), "final assistant content cannot end with trailing whitespace")


def _check_thinking(body):
    thinking, turns = body.get("thinking", {"type": "disabled"}), body["messages"]
    if thinking["type"] in ("disabled", "between_tools"):
        edits = [edit["type"] for edit in body.get("context_management", {}).get("edits", [])]
        require("clear_thinking_20251015" not in edits, "clear_thinking requires thinking to be enabled")
        return
    require(body.get("temperature", 1) == 1 and "top_k" not in body, "no sampling settings with thinking")
    require(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "thinking with a forced tool")
    require(turns[-1]["role"] != "assistant", "thinking with a prefill")
    if thinking["type"] == "enabled":
        require(1024 <= thinking["budget_tokens"] < body.get("max_tokens", 2**31), "budget_tokens")
        if _has_results(body):
            asked = max(
                at
                for at, turn in enumerate(turns)
                if turn["role"] == "user" and not _has_results({"messages": [turn]})
            )
            first = _blocks(turns[asked + 1])[0]  # A tool loop is one answer, which thinks at its start.
            require("thinking" in first["type"], "Expected `thinking`, but found `tool_use`")


def _has_results(body):
    return any(block["type"] == "tool_result" for block in _blocks(body["messages"][-1]))


def is_answered(last_turn):
    """Of a turn with tool results. One that says `TRY_AGAIN` makes the loop go on."""
    return TRY_AGAIN not in json.dumps(last_turn)


def message(content="Hello there", stop_reason="end_turn", usage=USAGE, stop_sequence=None):
    return {
        "id": "msg_01",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": _blocks({"content": content}),
        "stop_reason": stop_reason,
        "stop_sequence": stop_sequence,
        "usage": usage,
    }


def event(type, **fields):
    return sse(json.dumps({"type": type, **fields}, ensure_ascii=False), type)


def error(type, text):
    return {"type": "error", "error": {"type": type, "message": text}}


def events(whole):
    """A message as the events of a stream, with a ping, and with usage at both ends as Anthropic sends it."""
    early = {k: v for k, v in whole["usage"].items() if "input" in k} | {"output_tokens": 1}
    opening = whole | {"content": [], "stop_reason": None, "stop_sequence": None, "usage": early}
    stream = [event("message_start", message=opening), event("ping")]
    for index, block in enumerate(whole["content"]):
        start, deltas = _in_pieces(block)
        stream.append(event("content_block_start", index=index, content_block=start))
        stream += [event("content_block_delta", index=index, delta=delta) for delta in deltas]
        stream.append(event("content_block_stop", index=index))
    stop = {name: whole[name] for name in ("stop_reason", "stop_sequence")}
    return [*stream, event("message_delta", delta=stop, usage=whole["usage"]), event("message_stop")]


def _in_pieces(block):
    def deltas(kind, field, text):
        return [{"type": kind, field: text[start : start + 7]} for start in range(0, len(text), 7)]

    if block["type"] == "text":
        return block | {"text": ""}, deltas("text_delta", "text", block["text"])
    if block["type"] == "thinking":
        thoughts = deltas("thinking_delta", "thinking", block["thinking"])
        seal = {"type": "signature_delta", "signature": block["signature"]}
        return block | {"thinking": "", "signature": ""}, [*thoughts, seal]
    if "input" in block:
        text = json.dumps(block["input"], ensure_ascii=False, separators=(",", ":")) if block["input"] else ""
        first = {"type": "input_json_delta", "partial_json": ""}
        return block | {"input": {}}, [first, *deltas("input_json_delta", "partial_json", text)]
    return block, []


def tool_loop_answer(body):
    """Thinking and two calls, and `FINAL_TEXT` once their results are in or when there are no tools."""
    if (_has_results(body) and is_answered(body["messages"][-1])) or not body.get("tools"):
        return message(FINAL_TEXT)
    return message([THINKING, {"type": "text", "text": PREAMBLE}, *CALLS], "tool_use")


def claude(answer=tool_loop_answer):
    """A handler for both POST routes. It answers `answer(body)` unless `check_request` refuses."""

    async def handler(exchange):
        body, counting = exchange.json, exchange.path.endswith("/count_tokens")
        try:
            require("anthropic-version" in exchange.headers, "anthropic-version: header is required")
            check_request(body, counting=counting, beta="anthropic-beta" in exchange.headers)
        except Invalid as refusal:
            await exchange.reply(error("invalid_request_error", str(refusal)), 400)
            return
        if counting:
            await exchange.reply({"input_tokens": PROMPT_TOKENS})
        elif body.get("stream"):
            await exchange.stream(events(answer(body)))
        else:
            await exchange.reply(answer(body))

    return handler


_read_event = pydantic.TypeAdapter(sdk.RawMessageStreamEvent).validate_python


def read_stream(data):
    """The message that the SDK builds from a whole stream, which must be valid and have no blocks overlap."""
    named = re.findall(r"^event: (.*)\ndata: (.*)\n\n", data.decode(), re.MULTILINE)
    assert len(named) == data.count(b"\n\n")
    snapshot, buffers, open_block, order = None, {}, None, []
    for name, text in (pair for pair in named if pair[0] != "ping"):
        parsed = _read_event(json.loads(text))
        assert parsed.type == name
        order.append(name)
        if name == "content_block_start":
            assert open_block is None and parsed.index == len(snapshot.content)
            open_block = parsed.index
        else:
            assert getattr(parsed, "index", None) == open_block
            open_block = None if name == "content_block_stop" else open_block
        snapshot = accumulate_event(event=parsed, current_snapshot=snapshot, json_bufs=buffers)
    assert [name for name in order if "message" in name] == ["message_start", "message_delta", "message_stop"]
    assert order[-2:] == ["message_delta", "message_stop"]
    for arguments in buffers.values():  # The SDK would also accept JSON that is cut short.
        json.loads(arguments or "{}")
    return sdk.Message.model_validate(snapshot.to_dict())


def prompt_tokens(usage):
    return usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens
