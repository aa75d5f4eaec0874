"""One fake for each family of backends. Each plays the tool loop of `anthropic_backend` in its format."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field

from openai.types import chat, responses

from tests.support import anthropic_backend as claude
from tests.support import bedrock_backend as aws
from tests.support import gemini_backend as google
from tests.support import ollama_backend as ollama
from tests.support import openai_backend as openai
from tests.support.anthropic_backend import CALLS, FINAL_TEXT, PREAMBLE, THOUGHT, is_answered
from tests.support.backend import SSE, sse
from tests.support.openai_schema import check_responses_request
from tests.support.sdk_types import Invalid, require
from tests.support.vendor_backends import VENDORS, strict

KEY = "provider-key-1234"
BUSY = "Too busy just now"
ENCRYPTED = "gAAAAAsealed-by-OpenAI"
ONLY_RESPONSES = "This model is only supported in v1/responses and not in v1/chat/completions."


@dataclass
class Family:
    settings: dict
    model: str
    handler: Callable
    broken_stream: Callable
    """Of the request: some text, and then the provider's way of saying `BUSY`."""
    content_type: str = SSE
    signature: str | None = None
    """What must come back in the second turn of the loop."""
    usage: dict = field(default_factory=lambda: {"cached": 25, "reasoning": 12})
    busy_status: int = 429

    def backend(self, url, **settings):
        return {"url": url, "api_key": KEY, **self.settings, **settings}

    def config(self, url, model=None, **settings):
        target = {"backend": "b", "model": model or self.model}
        return {"backends": {"b": self.backend(url, **settings)}, "models": {"m": {"targets": [target]}}}

    async def breaks(self, exchange):
        if exchange.path.endswith(("tokenize", "tokens", "Tokens", "count-tokens:rawPredict")):
            await self.handler(exchange)
        else:
            await exchange.stream(self.broken_stream(exchange), self.content_type)


def _arguments(call):
    return json.dumps(call["input"], ensure_ascii=False)


async def openai_server(exchange):
    if exchange.path.endswith("/chat/completions"):
        await _chat(exchange)
    elif exchange.path.endswith("/responses"):
        whole = response(exchange.json)
        await (
            exchange.stream(response_events(whole)) if exchange.json.get("stream") else exchange.reply(whole)
        )
    else:
        await exchange.reply({"detail": "Not Found"}, 404)


async def responses_only(exchange):
    """A reasoning model that OpenAI serves only on `/v1/responses`."""
    if not exchange.path.endswith("/responses"):
        await exchange.reply({"error": {"message": ONLY_RESPONSES, "param": "model"}}, 404)
        return
    body = exchange.json
    try:
        check_responses_request(body)
        _check_items(body["input"])
    except Invalid as refusal:
        await exchange.reply({"error": {"message": str(refusal)}}, 400)
        return
    whole = response(body)
    if len(whole["output"]) > 1:
        summary = [{"type": "summary_text", "text": THOUGHT}]
        whole["output"].insert(
            0, {"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": ENCRYPTED}
        )
    await (exchange.stream(response_events(whole)) if body.get("stream") else exchange.reply(whole))


def _check_items(items):
    calls = [item["call_id"] for item in items if item.get("type") == "function_call"]
    results = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    require(calls == results and all(len(id) <= 64 for id in calls), "No tool output found for function call")
    for item, following in zip(items, [*items[1:], {"role": "user"}], strict=True):
        if item.get("type") == "reasoning":
            require(item["encrypted_content"] == ENCRYPTED, "The encrypted content is another's")
            require(following.get("role") != "user", "The reasoning has no following item")


async def _chat(exchange):
    body = exchange.json
    used = openai.usage(40, 30) | {
        "prompt_tokens_details": {"cached_tokens": 25},
        "completion_tokens_details": {"reasoning_tokens": 12},
    }
    last = body["messages"][-1]
    calls = [] if (last["role"] == "tool" and is_answered(last)) or not body.get("tools") else CALLS
    text, finish = (PREAMBLE, "tool_calls") if calls else (FINAL_TEXT, "stop")
    written = [
        {"id": c["id"], "type": "function", "function": {"name": c["name"], "arguments": _arguments(c)}}
        for c in calls
    ]
    if not body.get("stream"):
        whole = openai.completion(text, used)
        whole["choices"][0]["finish_reason"] = finish
        whole["choices"][0]["message"] |= {"tool_calls": written} if calls else {}
        chat.ChatCompletion.model_validate(whole)
        await exchange.reply(whole)
        return
    # The pieces of the two calls' arguments interleave.
    deltas = [c | {"index": i, "function": c["function"] | {"arguments": ""}} for i, c in enumerate(written)]
    for piece in (slice(0, 6), slice(6, None)):
        deltas += [{"index": i, "function": {"arguments": _arguments(c)[piece]}} for i, c in enumerate(calls)]
    stream = openai.chunks([text[:5], text[5:]], used)
    stream[-3:-2] = [*(openai.chunk(tool_calls=[delta]) for delta in deltas), openai.chunk(finish)]
    await exchange.stream(stream)


def response(body):
    last = body["input"][-1] if isinstance(body["input"], list) else {}
    is_last = (last.get("type") == "function_call_output" and is_answered(last)) or not body.get("tools")
    text = {"type": "output_text", "text": FINAL_TEXT if is_last else PREAMBLE, "annotations": []}
    output = [
        {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": [text]}
    ]
    for call in [] if is_last else CALLS:
        fields = {"id": f"fc_{call['id']}", "call_id": call["id"], "arguments": _arguments(call)}
        output.append({"type": "function_call", "name": call["name"], **fields})
    usage = {
        "input_tokens": 40,
        "output_tokens": 30,
        "total_tokens": 70,
        "input_tokens_details": {"cached_tokens": 25, "cache_write_tokens": 0},
        "output_tokens_details": {"reasoning_tokens": 12},
    }
    whole = {
        "id": "resp_1",
        "object": "response",
        "created_at": 1,
        "model": "served-model",
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "status": "completed",
        "output": output,
        "usage": usage,
    }
    responses.Response.model_validate(whole)
    return whole


def response_events(whole):
    events = [("created", {"response": whole | {"status": "in_progress", "output": [], "usage": None}})]
    for index, item in enumerate(whole["output"]):
        place = {"output_index": index, "item_id": item["id"]}
        if item["type"] == "message":
            part, place = item["content"][0], place | {"content_index": 0}
            events.append(("output_item.added", {"output_index": index, "item": item | {"content": []}}))
            events.append(("content_part.added", place | {"part": part | {"text": ""}}))
            events.append(("output_text.delta", place | {"delta": part["text"], "logprobs": []}))
        elif item["type"] == "reasoning":
            place |= {"summary_index": 0}
            events.append(("output_item.added", {"output_index": index, "item": item | {"summary": []}}))
            events.append(
                ("reasoning_summary_part.added", place | {"part": item["summary"][0] | {"text": ""}})
            )
            events.append(("reasoning_summary_text.delta", place | {"delta": THOUGHT}))
        else:
            events.append(("output_item.added", {"output_index": index, "item": item | {"arguments": ""}}))
            events.append(("function_call_arguments.delta", place | {"delta": item["arguments"]}))
        events.append(("output_item.done", {"output_index": index, "item": item}))
    events.append(("completed", {"response": whole}))
    return [
        sse({"type": f"response.{name}", "sequence_number": number, **fields}, f"response.{name}")
        for number, (name, fields) in enumerate(events)
    ]


async def claude_on_vertex(exchange):
    body, counting = exchange.json, exchange.path.endswith("/count-tokens:rawPredict")
    try:
        assert (
            body.pop("anthropic_version") in ("vertex-2023-10-16", "2026-10-21")
            and ("model" in body) == counting
        )
        assert exchange.path.endswith(":streamRawPredict" if body.get("stream") else ":rawPredict")
        claude.check_request(
            {"model": "claude"} | body, counting=counting, beta="anthropic-beta" in exchange.headers
        )
    except (AssertionError, KeyError) as refusal:
        await exchange.reply(claude.error("invalid_request_error", repr(refusal)), 400)
        return
    whole = {"input_tokens": claude.PROMPT_TOKENS} if counting else claude.tool_loop_answer(body)
    await (exchange.stream(claude.events(whole)) if body.get("stream") else exchange.reply(whole))


def _broken_openai(exchange):
    error = {"message": BUSY, "code": "rate_limit_exceeded", "param": None}
    if exchange.path.endswith("/responses"):
        failure = sse({"type": "error", "sequence_number": 4, **error}, "error")
        return [*response_events(response(exchange.json))[:4], failure]
    return [*openai.chunks([FINAL_TEXT[:7]])[:2], sse({"error": error})]


def _claude_opening():
    return claude.events(claude.message(FINAL_TEXT))[:4]


def _broken_claude(exchange):
    return [*_claude_opening(), sse(claude.error("overloaded_error", BUSY), "error")]


def _broken_gemini(exchange):
    failure = google.event(google.error(429, "RESOURCE_EXHAUSTED", BUSY))
    return [google.events(google.response([{"text": FINAL_TEXT}]))[0], failure]


def _broken_converse(exchange):
    return [*aws.events(aws.response([{"text": FINAL_TEXT}]))[:2], aws.exception("throttlingException", BUSY)]


def _broken_invoke(exchange):
    return [*aws.chunks(_claude_opening()), aws.exception("throttlingException", BUSY)]


def _broken_ollama(exchange):
    return [ollama.lines(ollama.response(content=FINAL_TEXT))[0], ollama.line({"error": BUSY})]


_VERTEX = {"type": "vertex", "project": "acme", "region": "us-central1"}
_BEDROCK = {"type": "bedrock", "region": "us-east-1"}
_CLAUDE = {"api": "anthropic"}
_BY_GEMINI = {"handler": google.gemini(), "broken_stream": _broken_gemini, "signature": google.SIGNATURE}
_BY_CLAUDE = {"broken_stream": _broken_claude, "signature": claude.SIGNATURE, "busy_status": 529}
_BY_AWS = {"handler": aws.bedrock(), "content_type": aws.EVENT_STREAM, "signature": claude.SIGNATURE}

FAMILIES = {
    "vllm": Family({"type": "vllm"}, "llama", openai_server, _broken_openai),
    "openai": Family({"type": "openai"}, "gpt-5", openai_server, _broken_openai),
    "responses": Family(
        {"type": "openai", "apis": ["responses"]},
        "gpt-5-pro",
        responses_only,
        _broken_openai,
        signature=ENCRYPTED,
    ),
    "mistral": Family(
        {"type": "mistral"}, "mistral-large", strict(VENDORS["mistral"], openai_server), _broken_openai
    ),
    "azure": Family({"type": "azure", "api_version": "2024-10-21"}, "prod", openai_server, _broken_openai),
    "anthropic": Family({"type": "anthropic"}, "claude-sonnet-4-5", claude.claude(), **_BY_CLAUDE),
    "gemini": Family({"type": "gemini"}, "gemini-3-pro", **_BY_GEMINI),
    "vertex": Family(_VERTEX, "gemini-3-pro", **_BY_GEMINI),
    "vertex-claude": Family(_VERTEX | _CLAUDE, "claude-sonnet-4-5@20250929", claude_on_vertex, **_BY_CLAUDE),
    "bedrock": Family(_BEDROCK, aws.CLAUDE, broken_stream=_broken_converse, usage={"cached": 25}, **_BY_AWS),
    "bedrock-claude": Family(_BEDROCK | _CLAUDE, aws.CLAUDE, broken_stream=_broken_invoke, **_BY_AWS),
    "ollama": Family(
        {"type": "ollama"},
        "qwen3",
        ollama.ollama_chat,
        _broken_ollama,
        ollama.NDJSON,
        usage={},
        busy_status=500,
    ),
}


async def serve(backend, gateway, name, handler=None, model=None, **settings):
    """A fake of one family, and a gateway that serves it as the model `m`."""
    family = FAMILIES[name]
    fake = await backend(handler or family.handler)
    return fake, await gateway(family.config(fake.url, model, **settings))
