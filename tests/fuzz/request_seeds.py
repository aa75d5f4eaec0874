"""Requests that between them use every feature that a reader knows."""

from gateway.core.chat import Signature
from gateway.protocols.signatures import call_id_with, pack

SEALED = pack(Signature("anthropic", "sealed"))
CALL_ID = call_id_with("call_1", Signature("gemini", "signed"))
CACHE = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
PNG, PDF = "data:image/png;base64,aGk=", "data:application/pdf;base64,aGk="
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": ["string", "null"], "enum": ["a"]}, "at": {"$ref": "#/$defs/at"}},
    "$defs": {"at": {"anyOf": [{"type": "array", "items": {"type": "integer"}}]}},
    "required": ["city"],
    "additionalProperties": False,
}
FUNCTION = {"name": "weather", "description": "Looks it up", "parameters": SCHEMA, "strict": True}
SAMPLING = {"temperature": 0.5, "top_p": 0.9, "top_k": 4}
HI = {"role": "user", "content": "Hi"}


def _text(text="Hi", type="text"):
    return {"type": type, "text": text}


def _turn(role, *content, **fields):
    return {"role": role, "content": list(content), **fields}


_CHAT_CALL = {"id": CALL_ID, "type": "function", "function": {"name": "weather", "arguments": '{"city":"a"}'}}
_THINKING = {"type": "thinking", "thinking": "Hm", "signature": SEALED}
_REDACTED = {"type": "redacted_thinking", "data": SEALED}
_NAMED = {"type": "function", "function": {"name": "weather"}}
CHAT = [
    {"messages": [HI], "stream": True, "stream_options": {"include_usage": False}, "n": 1, "stop": "x"},
    {"messages": [HI], **SAMPLING, "seed": 1, "presence_penalty": 1, "frequency_penalty": 1, "stop": ["x"]},
    {
        "messages": [
            _turn("system", _text() | CACHE),
            HI,
            _turn("assistant", _text(), tool_calls=[_CHAT_CALL], thinking_blocks=[_THINKING, _REDACTED]),
            _turn("tool", _text('{"a":1}'), tool_call_id=CALL_ID, **CACHE),
        ],
        "tools": [{"type": "function", "function": FUNCTION, **CACHE}],
        "tool_choice": "auto",
        "parallel_tool_calls": False,
        "reasoning_effort": "high",
        "max_completion_tokens": 4000,
    },
    {
        "messages": [
            _turn("developer", _text() | {"prompt_cache_breakpoint": {"mode": "explicit"}}),
            _turn("user", {"type": "image_url", "image_url": {"url": PNG, "detail": "low"}}),
            _turn("user", {"type": "file", "file": {"file_data": PDF, "filename": "a.pdf"}}),
        ],
        "response_format": {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}},
        "thinking": {"type": "enabled", "budget_tokens": 2000},
        "tool_choice": _NAMED,
        "user": "u",
    },
    {
        "messages": [
            _turn("user", {"type": "image_url", "image_url": "https://example.com/a.png"}),
            {"role": "assistant", "content": "So ", "reasoning_content": "Hm", "refusal": "No"},
        ],
        "continue_final_message": True,
        "tool_choice": {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [_NAMED]}},
        "response_format": {"type": "json_object"},
        "reasoning_effort": "none",
        "max_tokens": 5,
    },
]

_TOOL = {"name": "weather", "input_schema": SCHEMA, **CACHE}
_IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
_SOURCES = [
    {"type": "base64", "media_type": "application/pdf", "data": "aGk="},
    {"type": "url", "url": "https://example.com/a.pdf"},
    {"type": "text", "data": "Hi"},
    {"type": "content", "content": [_text()]},
]
_REFERENCE = {"type": "tool_reference", "tool_name": "weather", "name": "weather"}
MESSAGES = [
    {"messages": [HI, _turn("assistant", _text())], "max_tokens": 5, "stream": True, **SAMPLING, **CACHE},
    {
        "system": [_text("x-anthropic-billing-header: a\nBe brief") | CACHE],
        "messages": [
            HI,
            _turn("assistant", _THINKING, _REDACTED, {"type": "tool_use", "id": CALL_ID, "name": "weather"}),
            _turn("user", {"type": "tool_result", "tool_use_id": CALL_ID, "content": [_text(), _IMAGE]}),
        ],
        "tools": [_TOOL],
        "tool_choice": {"type": "auto", "disable_parallel_tool_use": True},
        "thinking": {"type": "enabled", "budget_tokens": 2000},
        "max_tokens": 4000,
    },
    {
        "system": "Be brief",
        "messages": [
            _turn("user", {"type": "search_result", "title": "a", "source": "b", "content": [_text()]}),
            _turn(
                "system", _text(), {"type": "tool_removal", "tool": _REFERENCE}, clear_at="next_user_message"
            ),
            _turn(
                "system", {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": _TOOL}}
            ),
            _turn("user", _REFERENCE, {"type": "tool_result", "tool_use_id": "a", "is_error": True}),
        ],
        "output_config": {"effort": "max", "format": {"type": "json_schema", "schema": SCHEMA}},
        "thinking": {"type": "adaptive"},
        "tool_choice": {"type": "tool", "name": "weather"},
        "stop_sequences": ["x"],
        "metadata": {"user_id": "u"},
    },
    *({"messages": [_turn("user", {"type": "document", "title": "a", "source": each})]} for each in _SOURCES),
]

_GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /a/"}
RESPONSES_TOOLS = [
    {"type": "function", **FUNCTION},
    {"type": "custom", "name": "patch", "format": _GRAMMAR},
    {"type": "tool_search", "execution": "client", "parameters": {"type": "object"}},
    {"type": "namespace", "name": "mcp", "description": "A", "tools": [{"type": "function", "name": "find"}]},
]
RESPONSES = [
    {"input": "Hi", "instructions": "Be brief", "stream": True, "max_output_tokens": 20, **SAMPLING},
    {
        "input": [
            HI,
            {"type": "reasoning", "summary": [_text("Hm", "summary_text")], "encrypted_content": SEALED},
            {
                "type": "function_call",
                "call_id": CALL_ID,
                "name": "find",
                "namespace": "mcp",
                "arguments": "{}",
            },
            {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": "a"},
            {"type": "tool_search_call", "call_id": "c", "arguments": {"query": "a"}},
            {"type": "function_call_output", "call_id": CALL_ID, "output": "Sunny"},
            {"type": "custom_tool_call_output", "call_id": "b", "output": [_text(type="input_text")]},
            {"type": "tool_search_output", "call_id": "c", "tools": RESPONSES_TOOLS[3:]},
        ],
        "tools": RESPONSES_TOOLS,
        "tool_choice": {
            "type": "allowed_tools",
            "mode": "auto",
            "tools": [{"type": "custom", "name": "patch"}],
        },
        "reasoning": {"effort": "low", "summary": "auto"},
        "include": ["reasoning.encrypted_content"],
    },
    {
        "input": [
            {"type": "additional_tools", "tools": RESPONSES_TOOLS[:1]},
            _turn("assistant", _text(type="output_text"), type="message", id="msg_1"),
            _turn(
                "user", {"type": "input_image", "image_url": PNG}, {"type": "input_file", "file_data": PDF}
            ),
            {"type": "configuration_update", "reasoning": {"effort": "minimal"}},
        ],
        "text": {"format": {"type": "json_schema", "name": "a", "schema": SCHEMA}},
        "tool_choice": {"type": "function", "name": "weather"},
        "metadata": {"a": "b"},
        "truncation": "auto",
    },
]

SEEDS = {
    "chat": CHAT,
    "messages": MESSAGES,
    "responses": RESPONSES,
    "completions": [
        {
            "prompt": "Hi",
            "suffix": "!",
            "max_tokens": 5,
            "stop": ["x"],
            "stream": True,
            "seed": 1,
            **SAMPLING,
        },
        {"prompt": "Hi", "tokens": [1, 2], "content": "Hi", "return_token_strs": True},
        {"prompt": [[1, 2], [3]], "n": 2, "best_of": 2, "echo": True, "n_predict": 5},
    ],
    "embeddings": [
        {"input": ["a", "b"], "dimensions": 2, "encoding_format": "base64", "input_type": "query"},
        {"input": [1, 2], "add_special_tokens": False},
    ],
}
