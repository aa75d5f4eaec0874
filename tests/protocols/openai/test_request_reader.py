import pytest
from hypothesis import given, settings

from gateway.core.chat import (
    Chat,
    Document,
    Image,
    JsonOutput,
    Message,
    Reasoning,
    Signature,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolChoice,
    ToolResult,
)
from gateway.core.errors import GatewayError
from gateway.protocols.openai.client import OpenAIChatClient
from tests.support.openai_backend import HI
from tests.support.openai_schema import check_chat_request
from tests.support.openai_translation import PNG, PNG_URL, SCHEMA, damaged, parsed, refusal

MARK = {"type": "ephemeral", "ttl": "1h"}


def call(id):
    return {"id": id, "type": "function", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}


def tool(name):
    return {"type": "function", "function": {"name": name}}


FULL = {
    "model": "m",
    "messages": [
        {"role": "system", "content": [{"type": "text", "text": "Be brief.", "cache_control": MARK}]},
        {"role": "developer", "content": "Use tools."},
        {
            "role": "user",
            "content": [
                {"type": "text", "text": "Look", "prompt_cache_breakpoint": {"mode": "explicit"}},
                {"type": "image_url", "image_url": {"url": PNG_URL, "detail": "low"}},
                {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}},
                {
                    "type": "file",
                    "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBE"},
                },
            ],
        },
        {"role": "assistant", "content": None, "reasoning": "Hm.", "tool_calls": [call("a"), call("b")]},
        {"role": "tool", "tool_call_id": "a", "content": "Rain"},
        {
            "role": "tool",
            "tool_call_id": "b",
            "content": [{"type": "text", "text": "Sun", "cache_control": MARK}],
        },
    ],
    "tools": [
        {
            "type": "function",
            "function": {"name": "weather", "description": "Now", "parameters": SCHEMA, "strict": True},
            "cache_control": MARK,
        }
    ],
    "tool_choice": tool("weather"),
    "parallel_tool_calls": False,
    "max_tokens": 5,
    "max_completion_tokens": 7,
    "temperature": 0,
    "top_p": 0.5,
    "top_k": 4,
    "seed": 0,
    "presence_penalty": 0.1,
    "frequency_penalty": 0.2,
    "stop": "END",
    "reasoning_effort": "high",
    "response_format": {
        "type": "json_schema",
        "json_schema": {"name": "w", "schema": SCHEMA, "strict": True},
    },
    "user": "ann",
}


def read(**fields):
    return OpenAIChatClient().read_request(parsed({"messages": HI, **fields}))


def user_part(part):
    return {"messages": [{"role": "user", "content": [part]}]}


def test_a_full_request_is_carried():
    check_chat_request(FULL, extensions=["cache_control", "reasoning", "top_k"])
    calls = [ToolCall(id, "weather", '{"city":"Oslo"}') for id in "ab"]
    shown = [
        Text("Look", {"type": "ephemeral"}),
        Image(PNG, "image/png", detail="low"),
        Image(url="https://example.com/a.png"),
        Document("JVBE", "application/pdf", name="a.pdf"),
    ]
    assert read(**FULL) == Chat(
        messages=[
            Message("system", [Text("Be brief.", MARK)]),
            Message("system", [Text("Use tools.")]),
            Message("user", shown),
            Message("assistant", [Reasoning("Hm."), *calls]),
            Message("user", [ToolResult("a", [Text("Rain")]), ToolResult("b", [Text("Sun")], cache=MARK)]),
        ],
        tools=[Tool("weather", "Now", SCHEMA, True, MARK)],
        tool_choice=ToolChoice("required", "weather"),
        parallel_tool_calls=False,
        max_tokens=7,
        temperature=0,
        top_p=0.5,
        top_k=4,
        seed=0,
        presence_penalty=0.1,
        frequency_penalty=0.2,
        stop=["END"],
        thinking=Thinking(effort="high"),
        output=JsonOutput(SCHEMA, "w", True),
        user="ann",
    )


def test_defaults_and_hints_are_dropped():
    defaults = {
        "n": 1,
        "logprobs": False,
        "logit_bias": {},
        "modalities": ["text"],
        "audio": None,
        "top_k": -1,
    }
    defaults |= {"presence_penalty": 0, "response_format": {"type": "text"}, "repetition_penalty": 1.0}
    hints = {"store": True, "metadata": {"a": "b"}, "service_tier": "flex", "verbosity": "low", "novel": 1}
    assert read(**defaults, **hints) == Chat(messages=[Message("user", [Text("Hi")])])


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"n": 2}, "n"),
        ({"logprobs": True}, "logprobs"),
        ({"logit_bias": {"5": 1}}, "logit_bias"),
        ({"modalities": ["text", "audio"]}, "modalities"),
        ({"audio": {"voice": "ash", "format": "wav"}}, "audio"),
        ({"web_search_options": {}}, "web_search_options"),
        ({"guided_choice": ["a"]}, "guided_choice"),
        ({"chat_template_kwargs": {"enable_thinking": False}}, "chat_template_kwargs"),
        ({"functions": [{"name": "f"}]}, "functions"),
        ({"add_generation_prompt": False}, "add_generation_prompt"),
        ({"continue_final_message": True}, "continue_final_message"),
        ({"response_format": {"type": "structural_tag"}}, "response_format.type"),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, "tools[0].type"),
        (user_part({"type": "input_audio", "input_audio": {}}), "messages[0].content[0].type"),
        (user_part({"type": "file", "file": {"file_id": "file-1"}}), "messages[0].content[0].file.file_id"),
    ],
)
def test_what_would_change_the_answer_is_refused_by_name(fields, param):
    assert refusal(read, **fields) == ("unsupported", param)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": []}, "messages"),
        ({"messages": [*HI, {"role": "user", "content": 5}]}, "messages[1].content"),
        ({"messages": [{"role": "user"}]}, "messages[0].content"),
        ({"messages": [{"role": "robot", "content": ""}]}, "messages[0].role"),
        ({"messages": [{"role": "tool", "content": ""}]}, "messages[0].tool_call_id"),
        (
            user_part({"type": "image_url", "image_url": {"url": "data:"}}),
            "messages[0].content[0].image_url.url",
        ),
        ({"temperature": "hot"}, "temperature"),
        ({"reasoning_effort": "lots"}, "reasoning_effort"),
        ({"tool_choice": "any"}, "tool_choice"),
    ],
)
def test_a_mistake_is_named_by_its_path(fields, param):
    assert refusal(read, **fields) == ("invalid_request", param)


@settings(max_examples=400)
@given(damaged(FULL))
def test_no_wrong_type_gets_past_as_anything_but_a_400(body):
    try:
        read(**body)
    except GatewayError as error:
        assert (error.status, error.param in error.message) == (400, True)


@pytest.mark.parametrize(
    ("fields", "thinking"),
    [
        ({"reasoning_effort": "none"}, Thinking(enabled=False)),
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, Thinking(budget_tokens=2000)),
        ({"thinking": {"type": "adaptive"}, "reasoning_effort": "low"}, Thinking(effort="low")),
        ({"thinking": {"type": "disabled"}}, Thinking(enabled=False)),
    ],
)
def test_thinking_is_asked_for_in_either_way(fields, thinking):
    assert read(**fields).thinking == thinking


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
def test_earlier_reasoning_is_read_under_either_name(name):
    chat = read(messages=[{"role": "assistant", "content": "A", name: "Hm."}])
    assert chat.messages[0].parts == [Reasoning("Hm."), Text("A")]


def test_a_block_signed_by_claude_elsewhere_is_claudes():
    block = {"type": "thinking", "thinking": "Hm.", "signature": "EqQB"}
    chat = read(messages=[{"role": "assistant", "thinking_blocks": [block]}])
    assert chat.messages[0].parts == [Reasoning("Hm.", Signature("anthropic", "EqQB"))]


def test_a_final_message_is_continued_only_on_request():
    messages = [*HI, {"role": "assistant", "content": "Once"}]
    assert not read(messages=messages).prefill
    assert read(messages=messages, continue_final_message=True, add_generation_prompt=False).prefill


def test_allowed_tools_narrow_the_offer():
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [tool("b")]}}
    chat = read(tools=[tool("a"), tool("b")], tool_choice=choice)
    assert (chat.tools, chat.tool_choice) == ([Tool("b")], ToolChoice("required"))


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ({"type": "image_url", "image_url": "DATA:image/jpg;base64,AAAA"}, Image("AAAA", "image/jpeg")),
        (
            {"type": "file", "file": {"file_data": "data:text/plain;charset=utf-8,a%20b"}},
            Document("YSBi", "text/plain"),
        ),
        (
            {"type": "file", "file": {"file_data": "YSBi", "filename": "a.CSV"}},
            Document("YSBi", "text/csv", name="a.CSV"),
        ),
    ],
)
def test_inline_data_is_read_however_it_is_spelled(part, expected):
    assert read(**user_part(part)).messages[0].parts == [expected]
