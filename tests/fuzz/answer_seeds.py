"""What each kind of backend answers: plainly, as the events of a stream, and when it fails."""

import base64
import json

from gateway.protocols.bedrock.errors import stream_error
from gateway.wire.event_stream import EventStreamFramer
from tests.fuzz.framing import sse_events
from tests.fuzz.mutation import encode
from tests.support import anthropic_backend as claude
from tests.support import bedrock_backend as aws
from tests.support import gemini_backend as google
from tests.support import ollama_backend as ollama
from tests.support import openai_backend as openai
from tests.support import providers

_WITH_TOOLS = {"tools": [{}], "toolConfig": {}, "input": [{}], "contents": [{"parts": [{}]}]}
_ASKED = _WITH_TOOLS | {"messages": [{"role": "user", "content": [{"type": "text"}]}]}
_ERROR = {"error": {"message": "Busy", "type": "rate_limit_error", "code": 429, "param": "model"}}


def _values(events):
    return [
        data.decode() if data == b"[DONE]" else json.loads(data) for _, data in sse_events(b"".join(events))
    ]


def _chat_call(index, name, arguments):
    return {"index": index, "id": f"call_{index}", "function": {"name": name, "arguments": arguments}}


_NAMES = ("patch", "tool_search", "mcp__find")
_CALLS = [_chat_call(index, name, '{"input":"a"}') for index, name in enumerate(_NAMES)]
_DETAILS = {
    "prompt_tokens_details": {"cached_tokens": 4},
    "completion_tokens_details": {"reasoning_tokens": 1},
}
_MESSAGE = {
    "role": "assistant",
    "content": "Hi",
    "reasoning_content": "Hm",
    "refusal": None,
    "tool_calls": _CALLS,
}
_CHAT = openai.completion(used=openai.usage() | _DETAILS) | {
    "choices": [{"index": 0, "message": _MESSAGE, "finish_reason": "tool_calls", "stop_reason": "x"}]
}
_CHAT_EVENTS = [
    openai.chunk(role="assistant", reasoning="Hm"),
    openai.chunk(content="Hi"),
    openai.chunk(tool_calls=[_chat_call(0, "weather", '{"a"'), _CALLS[1]]),
    openai.chunk(tool_calls=[{"index": 0, "function": {"arguments": ":1}"}}]),
    openai.chunk("tool_calls"),
    openai.usage_chunk(_CHAT["usage"]),
    openai.DONE,
]
_CLAUDE = [
    claude.tool_loop_answer(_ASKED),
    claude.message([{"type": "redacted_thinking", "data": "sealed"}], "stop_sequence", stop_sequence="x"),
]
_CLAUDE_STREAMS = [
    *(_values(claude.events(each)) for each in _CLAUDE),
    [claude.error("overloaded_error", "Busy")],
]
_GEMINI = [google.tool_loop_answer(_ASKED), {"promptFeedback": {"blockReason": "SAFETY"}}]
_CONVERSE = aws.tool_loop_answer(_ASKED)
_CONVERSE_EVENTS = EventStreamFramer(stream_error).feed(b"".join(aws.events(_CONVERSE)))
_OLLAMA = [ollama.tool_loop_answer(_ASKED), {"model": "m", "response": "Hi", "done": True, "eval_count": 1}]
_RESPONSE = providers.response(_ASKED)

PLAIN = {
    "vllm": [_CHAT, _ERROR],
    "openai": [_RESPONSE],
    "anthropic": _CLAUDE,
    "gemini": _GEMINI,
    "bedrock": [_CONVERSE],
    "ollama": _OLLAMA,
}
STREAMS = {
    "vllm": [_values(_CHAT_EVENTS), [*_values(openai.chunks()[:2]), _ERROR]],
    "openai": [_values(providers.response_events(_RESPONSE))],
    "anthropic": _CLAUDE_STREAMS,
    "bedrock-claude": _CLAUDE_STREAMS[1:],
    "gemini": [_values(google.events(each)) for each in _GEMINI],
    "bedrock": [[{frame.event: json.loads(frame.data)} for frame in _CONVERSE_EVENTS]],
    "ollama": [[*map(json.loads, ollama.lines(_OLLAMA[0]))], [_OLLAMA[1] | {"done": False}, _OLLAMA[1]]],
}
EMBEDDINGS = {
    "gemini": [{"embeddings": [{"values": [0.5, 1]}], "usageMetadata": {"promptTokenCount": 1}}],
    "vertex": [{"predictions": [{"embeddings": {"values": [0.5], "statistics": {"token_count": 1}}}]}],
    "bedrock-nova": [{"embedding": [0.5, 1], "inputTextTokenCount": 1}],
    "ollama": [{"embeddings": [[0.5, 1]], "prompt_eval_count": 1}],
}
ERRORS = {
    "any": [
        _ERROR,
        [
            google.error(
                429, "RESOURCE_EXHAUSTED", "Busy", {"retryDelay": "3.5s"}, {"reason": "API_KEY_INVALID"}
            )
        ],
        {"detail": [{"loc": ["body"], "msg": "Missing"}], "Message": "The prompt is too long"},
        {"message": "Invalid API Key", "originalStatusCode": 503},
        {"raw": "<html><head><title>502</title></head><body>Bad &amp; &#x110000; gateway</body></html>"},
    ]
}


def on_the_wire(backend, event):
    """One event as that backend frames it."""
    data = event.encode(errors="replace") if isinstance(event, str) else encode(event)
    if backend == "ollama":
        return data + b"\n"
    if backend == "bedrock-claude":
        return _aws_event("chunk", {"bytes": base64.b64encode(data).decode()})
    fields = event if isinstance(event, dict) else {}
    if backend == "bedrock":
        return b"".join(_aws_event(name, value) for name, value in fields.items())
    name = str(fields.get("type"))
    return (
        b"event: %b\n" % name.encode() if "type" in fields and name.isascii() else b""
    ) + b"data: %b\n\n" % data


def _aws_event(name, value):
    return aws.frame({":message-type": "event", ":event-type": name}, encode(value))
