import json
import re

import pytest
from hypothesis import given, settings

from gateway.core.chat import (
    Chat,
    Document,
    Image,
    JsonOutput,
    Message,
    Reasoning,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolChoice,
    ToolResult,
)
from gateway.core.errors import GatewayError
from gateway.protocols.responses.client import ResponsesClient
from tests.support.openai_schema import check_responses_request
from tests.support.openai_translation import PNG, PNG_URL, SCHEMA, damaged, parsed, refusal


def function(name):
    return {"type": "function", "name": name, "parameters": SCHEMA, "strict": False}


def namespace(name, *tools):
    return {"type": "namespace", "name": name, "description": "", "tools": list(tools)}


def call(id, name="shell", **fields):
    return {"type": "function_call", "call_id": id, "name": name, "arguments": "{}", **fields}


def output(id, content="ok"):
    return {"type": "function_call_output", "call_id": id, "output": content}


PATCH = {
    "type": "custom",
    "name": "patch",
    "format": {"type": "grammar", "syntax": "lark", "definition": "start: X"},
}
FULL = {
    "model": "m",
    "instructions": "You are an agent.",
    "input": [
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "Ask first."}]},
        {"role": "user", "content": [{"type": "input_file", "file_url": "https://example.com/a.pdf"}]},
        {
            "type": "reasoning",
            "id": "rs_1",
            "summary": [{"type": "summary_text", "text": "Hm."}],
            "encrypted_content": "gAAA",
        },
        {"role": "assistant", "content": "Looking."},
        call("a", "shot", namespace="mcp__browser__"),
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": '+ "é"\n'},
        output("a", [{"type": "input_image", "image_url": PNG_URL}]),
        {"type": "custom_tool_call_output", "call_id": "b", "output": "Done"},
    ],
    "tools": [function("shell"), namespace("mcp__browser__", function("shot")), PATCH],
    "tool_choice": {"type": "custom", "name": "patch"},
    "parallel_tool_calls": True,
    "max_output_tokens": 7,
    "temperature": 0,
    "top_p": 0.5,
    "reasoning": {"effort": "high", "summary": "auto"},
    "text": {
        "verbosity": "low",
        "format": {"type": "json_schema", "name": "w", "schema": SCHEMA, "strict": True},
    },
    "store": False,
    "include": ["reasoning.encrypted_content"],
    "prompt_cache_key": "thread-1",
    "safety_identifier": "ann",
}


def read(**fields):
    return ResponsesClient().read_request(parsed({"input": "Hi", **fields}))


def names(**fields):
    return [tool.name for tool in read(**fields).tools]


def test_a_full_request_is_carried():
    check_responses_request(FULL)
    chat = read(**FULL)
    patch = chat.tools.pop()
    calls = [ToolCall("a", "mcp__browser__shot", "{}"), ToolCall("b", "patch", '{"input":"+ \\"é\\"\\n"}')]
    assert chat == Chat(
        cache_key="thread-1",
        messages=[
            Message("system", [Text("You are an agent.")]),
            Message("system", [Text("Ask first.")]),
            Message("user", [Document(url="https://example.com/a.pdf")]),
            Message("assistant", [Reasoning("Hm."), Text("Looking."), *calls]),
            Message("user", [ToolResult("a", [Image(PNG, "image/png")]), ToolResult("b", [Text("Done")])]),
        ],
        tools=[Tool("shell", None, SCHEMA, False), Tool("mcp__browser__shot", None, SCHEMA, False)],
        tool_choice=ToolChoice("required", "patch"),
        parallel_tool_calls=True,
        max_tokens=7,
        temperature=0,
        top_p=0.5,
        thinking=Thinking(effort="high"),
        output=JsonOutput(SCHEMA, "w", True),
        user="ann",
    )
    assert (patch.name, patch.parameters["required"]) == ("patch", ["input"])
    assert "start: X" in patch.description


def test_defaults_and_hints_are_dropped():
    fields = {"previous_response_id": None, "background": False, "store": True, "truncation": "auto"}
    assert read(**fields, reasoning={"summary": "auto"}) == Chat(messages=[Message("user", [Text("Hi")])])


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"prompt": {"id": "pmpt_1"}}, "prompt"),
        ({"top_logprobs": 2}, "top_logprobs"),
        ({"include": ["message.output_text.logprobs"]}, "include"),
        ({"tools": [function("f"), {"type": "web_search"}]}, "tools[1].type"),
        ({"tools": [{"type": "tool_search"}]}, "tools[0].type"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice.type"),
        ({"input": [{"type": "item_reference", "id": "msg_1"}]}, "input[0].type"),
        ({"input": [{"id": "msg_1"}]}, "input[0].id"),
        ({"input": [{"type": "compaction", "encrypted_content": "gAAA"}]}, "input[0].type"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image", "file_id": "f"}]}]},
            "input[0].content[0].file_id",
        ),
    ],
)
def test_what_needs_openais_own_servers_is_refused_by_name(fields, param):
    assert refusal(read, **fields) == ("unsupported", param)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"input": None}, "input"),
        ({"input": 5}, "input"),
        ({"input": [{"role": "user"}]}, "input[0].content"),
        ({"input": [output("a")]}, "input[0].call_id"),
        ({"tool_choice": {"type": "function", "name": "f"}}, "tool_choice.name"),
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


def test_results_follow_their_calls_whatever_came_between():
    note = {"role": "developer", "content": "Approved."}
    chat = read(input=[call("a"), call("b"), output("a"), note, output("b"), call("c"), output("c")])
    shape = [(message.role, len(message.parts)) for message in chat.messages]
    assert shape == [("assistant", 2), ("user", 2), ("system", 1), ("assistant", 1), ("user", 1)]


def test_further_outputs_join_the_result_of_the_latest_call_with_their_id():
    chat = read(input=[call("a"), output("a", "1"), output("a", "2"), call("a"), output("a", "3")])
    assert chat.messages[1].parts == [ToolResult("a", [Text("1"), Text("2")])]
    assert chat.messages[3].parts == [ToolResult("a", [Text("3")])]


def test_engines_extensions_are_carried_or_refused_as_in_a_chat():
    chat = read(top_k=4, seed=1, stop=["END"])
    assert (chat.top_k, chat.seed, chat.stop) == (4, 1, ["END"])
    assert refusal(read, structured_outputs={"regex": "a"}) == ("unsupported", "structured_outputs")


def test_flat_names_are_valid_and_distinct():
    long = "n" * 70
    tools = [function("a__b"), namespace("a", function("b")), namespace("x.y", function("b"))]
    flat = names(tools=[*tools, namespace(long, function("1"), function("2"))])
    assert len(set(flat)) == 5
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for name in flat)
    assert read(tools=tools, input=[call("1", "b", namespace="a")]).messages[0].parts[0].name == flat[1]


def test_a_namespaces_description_is_told_once():
    group = namespace("n", function("a") | {"description": "A"}, function("b")) | {"description": "Manual"}
    assert [tool.description for tool in read(tools=[group]).tools] == ["Manual\n\nA", None]


def test_tools_may_come_in_the_input_as_codex_sends_them():
    tools = [namespace("functions", PATCH), namespace("clock", function("sleep"))]
    added = {"type": "additional_tools", "role": "developer", "tools": tools}
    assert names(input=[added, added, {"role": "user", "content": "Hi"}]) == ["patch", "clock__sleep"]


def test_a_clients_tool_search_makes_its_finds_callable():
    search = {
        "type": "tool_search_call",
        "call_id": "a",
        "execution": "client",
        "arguments": {"query": "time"},
    }
    found = {"type": "tool_search_output", "call_id": "a", "tools": [namespace("clock", function("sleep"))]}
    chat = read(tools=[{"type": "tool_search", "execution": "client"}], input=[search, found])
    assert [tool.name for tool in chat.tools] == ["tool_search", "clock__sleep"]
    assert json.loads(chat.messages[0].parts[0].arguments) == {"query": "time"}
    assert "clock__sleep" in chat.messages[1].parts[0].content[0].text


def test_a_choice_finds_its_tool_inside_a_namespace():
    tools = [function("a"), namespace("n", function("b"))]
    chosen = {"type": "function", "name": "b"}
    assert read(tools=tools, tool_choice=chosen).tool_choice == ToolChoice("required", "n__b")
    assert names(tools=tools, tool_choice={"type": "allowed_tools", "mode": "auto", "tools": [chosen]}) == [
        "n__b"
    ]


def test_the_input_may_change_the_effort():
    update = {"type": "configuration_update", "reasoning": {"effort": "low"}}
    chat = read(reasoning={"effort": "high"}, input=[{"role": "user", "content": "Hi"}, update])
    assert chat.thinking == Thinking(effort="low")
