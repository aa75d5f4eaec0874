"""A Messages client's request read into the neutral form, and the plain answer that it gets."""

import copy
import json
import random

import anthropic.types as sdk
import pytest

from gateway.core.chat import (
    Answer,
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
from gateway.core.usage import Usage
from gateway.protocols.anthropic.client import MessagesClient
from gateway.protocols.anthropic.translator import AnthropicTranslator
from gateway.protocols.openai.translator import OpenAIChatTranslator
from gateway.wire.json_object import JsonObject
from tests.support.anthropic_backend import CALLS, SIGNATURE, THINKING, THOUGHT, check_request, prompt_tokens

CACHE = {"type": "ephemeral"}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOL = {"name": "get_weather", "description": "Looks outside", "input_schema": SCHEMA}
PNG = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "aGk="}}
PDF = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "aGk="}}


def text(words, **more):
    return {"type": "text", "text": words, **more}


def turn(role, *blocks, **more):
    return {"role": role, "content": list(blocks), **more}


def result(*blocks, id="toolu_01A", **more):
    return {"type": "tool_result", "tool_use_id": id, "content": list(blocks), **more}


def read(*messages, **fields):
    body = {"model": "m", "messages": list(messages) or [{"role": "user", "content": "Hi"}], **fields}
    return MessagesClient().read_request(JsonObject.parse(json.dumps(body).encode()))


def write(*parts, finish="stop", **fields):
    answer = Answer(id="chatcmpl-1", model="served", parts=list(parts), finish=finish, **fields)
    return sdk.Message.model_validate(MessagesClient().write_answer(None, answer))


CLAUDE_CODE = {
    "model": "m",
    "max_tokens": 32000,
    "stream": True,
    "system": [
        text("x-anthropic-billing-header: cc_version=2.1.200.a1b; cc_entrypoint=cli; cch=5f3a1;"),
        text("You are a coding agent.", cache_control=CACHE),
    ],
    "tools": [TOOL, {**TOOL, "name": "later", "defer_loading": True, "eager_input_streaming": True}],
    "metadata": {"user_id": "session-1"},
    "thinking": {"type": "adaptive", "display": "omitted"},
    "output_config": {"effort": "high"},
    "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    "messages": [
        turn("user", text("Weather?")),
        {"role": "system", "content": "It is Friday."},
        turn("assistant", THINKING, CALLS[0]),
        turn("user", result({"type": "tool_reference", "tool_name": "later"}, cache_control=CACHE)),
    ],
}


def test_what_claude_code_sends_is_read():
    check_request(CLAUDE_CODE, beta=True)
    assert read(**CLAUDE_CODE) == Chat(
        messages=[
            Message("system", [Text("You are a coding agent.", CACHE)]),
            Message("user", [Text("Weather?"), Text("It is Friday.")]),
            Message(
                "assistant",
                [
                    Reasoning(THOUGHT, Signature("anthropic", SIGNATURE)),
                    ToolCall("toolu_01A", "get_weather", '{"city":"Paris"}'),
                ],
            ),
            Message("user", [ToolResult("toolu_01A", [Text("The tool later is available.")], cache=CACHE)]),
        ],
        tools=[Tool("get_weather", "Looks outside", SCHEMA), Tool("later", "Looks outside", SCHEMA)],
        max_tokens=32000,
        thinking=Thinking(effort="high"),
        user="session-1",
    )


@pytest.mark.parametrize(
    ("system", "kept"),
    [
        ("x-anthropic-billing-header: cch=1;", []),
        ("x-anthropic-billing-header: cch=1;\n\nBe brief.", ["Be brief."]),
        ("Explain x-anthropic-billing-header: to me", ["Explain x-anthropic-billing-header: to me"]),
    ],
)
def test_only_the_billing_line_is_dropped(system, kept):
    assert [part.text for m in read(system=system).messages[:-1] for part in m.parts] == kept


def test_results_are_put_in_the_order_of_their_calls():
    results = turn("user", result(id="toolu_01B"), result(id="toolu_01A"), text("Go on"))
    parts = read(turn("assistant", *CALLS), results).messages[1].parts
    assert parts == [ToolResult("toolu_01A", []), ToolResult("toolu_01B", []), Text("Go on")]


def test_system_turns_can_expire_and_change_tools_and_effort():
    added = {"type": "tool_definition", "definition": {**TOOL, "name": "new"}}
    removed = {"type": "tool_reference", "name": "get_weather"}
    chat = read(
        turn("system", text("First.")),
        turn("user", text("One")),
        turn("system", text("Expired."), clear_at="next_user_message"),
        turn("system", {"type": "tool_addition", "tool": added}, {"type": "tool_removal", "tool": removed}),
        turn("user", text("Two")),
        turn("system", text("Current."), clear_at="next_user_message", output_config={"effort": "low"}),
        tools=[TOOL],
        output_config={"effort": "max"},
    )
    assert chat.messages == [
        Message("system", [Text("First.")]),
        Message("user", [Text("One"), Text("Two"), Text("Current.")]),
    ]
    assert ([tool.name for tool in chat.tools], chat.thinking.effort) == (["new"], "low")


@pytest.mark.parametrize(
    ("block", "parts"),
    [
        (PNG | {"cache_control": CACHE}, [Image("aGk=", "image/png", cache=CACHE)]),
        (
            {"type": "image", "source": {"type": "url", "url": "https://a.test"}},
            [Image(url="https://a.test")],
        ),
        (PDF | {"title": "Report"}, [Document("aGk=", "application/pdf", name="Report")]),
        (
            {"type": "document", "title": "Note", "source": {"type": "text", "data": "Body"}},
            [Text("Title: Note"), Text("Body")],
        ),
        ({"type": "document", "source": {"type": "content", "content": [PNG]}}, [Image("aGk=", "image/png")]),
        (
            {"type": "search_result", "title": "T", "source": "kb", "content": [text("Found")]},
            [Text("Title: T\nSource: kb"), Text("Found")],
        ),
    ],
)
def test_media_is_carried_in_a_turn_and_in_a_tool_result(block, parts):
    assert read(turn("user", block)).messages[0].parts == parts
    assert read(turn("user", result(block, is_error=True))).messages[0].parts == [
        ToolResult("toolu_01A", parts, is_error=True)
    ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, {"max_tokens": None, "thinking": None, "prefill": False, "parallel_tool_calls": None}),
        ({"temperature": 0, "top_p": 0.5, "top_k": 3}, {"temperature": 0, "top_p": 0.5, "top_k": 3}),
        ({"stop_sequences": ["END"]}, {"stop": ["END"]}),
        ({"tool_choice": {"type": "none"}}, {"tool_choice": ToolChoice("none")}),
        ({"tool_choice": {"type": "tool", "name": "f"}}, {"tool_choice": ToolChoice("required", "f")}),
        (
            {"tool_choice": {"type": "any", "disable_parallel_tool_use": True}},
            {"tool_choice": ToolChoice("required"), "parallel_tool_calls": False},
        ),
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, {"thinking": Thinking(True, None, 2000)}),
        (
            {"thinking": {"type": "disabled"}, "output_config": {"effort": "low"}},
            {"thinking": Thinking(False)},
        ),
        ({"thinking": {"type": "between_tools"}}, {"thinking": Thinking(False)}),
        (
            {"output_config": {"format": {"type": "json_schema", "schema": SCHEMA}}},
            {"output": JsonOutput(SCHEMA)},
        ),
        ({"output_format": {"type": "json_schema", "schema": SCHEMA}}, {"output": JsonOutput(SCHEMA)}),
        ({"cache_control": CACHE}, {"messages": [Message("user", [Text("Hi", CACHE)])]}),
        ({"messages": [turn("user", text("Hi")), turn("assistant", text("Oh"))]}, {"prefill": True}),
        ({"messages": [turn("user", text("Hi")), {"role": "assistant", "content": ""}]}, {"prefill": False}),
        ({"mcp_servers": [], "service_tier": "auto", "speed": "fast", "next_year": 1}, {"tools": []}),
    ],
)
def test_settings(fields, expected):
    chat = read(**fields)
    assert {name: getattr(chat, name) for name in expected} == expected


def only(*blocks, role="user"):
    return {"messages": [turn(role, *blocks)]}


@pytest.mark.parametrize(
    ("fields", "code", "param"),
    [
        (
            {"tools": [TOOL, {"type": "web_search_20250305", "name": "web_search"}]},
            "unsupported",
            "tools[1].type",
        ),
        ({"mcp_servers": [{"name": "x"}]}, "unsupported", "mcp_servers"),
        ({"container": "c"}, "unsupported", "container"),
        ({"thread": {"type": "create"}}, "unsupported", "thread"),
        (only(PDF | {"citations": {"enabled": True}}), "unsupported", "messages[0].content[0].citations"),
        (only(PNG | {"source": {"type": "file"}}), "unsupported", "messages[0].content[0].source.type"),
        (only({"type": "server_tool_use"}, role="assistant"), "unsupported", "messages[0].content[0].type"),
        (only(result(status="running")), "unsupported", "messages[0].content[0].status"),
        (only(CALLS[0]), "invalid_request", "messages[0].content[0].type"),
        (only(text(5)), "invalid_request", "messages[0].content[0].text"),
        (only(role="tool"), "invalid_request", "messages[0].role"),
        ({"messages": [{"role": "user"}]}, "invalid_request", "messages[0].content"),
        ({"messages": []}, "invalid_request", "messages"),
        ({"system": 5}, "invalid_request", "system"),
        ({"tool_choice": {"type": "tool"}}, "invalid_request", "tool_choice.name"),
    ],
)
def test_a_refusal_names_its_field(fields, code, param):
    with pytest.raises(GatewayError) as caught:
        read(**fields)
    assert (caught.value.status, caught.value.code, caught.value.param) == (400, code, param)
    assert param in caught.value.message


def test_a_damaged_request_is_served_or_a_400():
    chance, refused = random.Random(1), 0
    for _ in range(1500):
        body = owner = copy.deepcopy(CLAUDE_CODE)
        body["messages"][0]["content"] += copy.deepcopy([PNG, PDF])
        while True:
            key = chance.choice(list(owner) if isinstance(owner, dict) else range(len(owner)))
            if not isinstance(owner[key], dict | list) or chance.random() < 0.2:
                break
            owner = owner[key]
        owner[key] = chance.choice([None, 7, -1.5, True, "", "x", [], {}, [None], [{}], {"type": []}])
        try:
            chat = MessagesClient().read_request(JsonObject.parse(json.dumps(body).encode()))
            for translator in (AnthropicTranslator(), OpenAIChatTranslator()):
                translator.write_request(chat, "m", False)
        except GatewayError as error:
            assert error.status == 400
            refused += 1
    assert 300 < refused < 1400


@pytest.mark.parametrize(
    "part",
    [
        Reasoning("No seal"),
        Reasoning("Sealed", Signature("gemini", "ab+/=")),
        Reasoning("", Signature("bedrock", "hidden"), redacted=True),
        Reasoning("Claude's", Signature("anthropic", SIGNATURE)),
        ToolCall("functions.get_weather:0", "get_weather", '{"n":18446744073709551617}'),
        ToolCall("a.b", "get_weather", "{}", Signature("vertex", "ab+/=")),
    ],
)
def test_what_a_client_echoes_comes_back_as_it_left(part):
    [block] = write(part).content
    assert read(turn("assistant", block.to_dict())).messages[0].parts == [part]
    if isinstance(part, ToolCall):
        assert block.id.replace("_", "").replace("-", "").isalnum()
        assert read(turn("user", result(id=block.id))).messages[0].parts[0].call_id == part.id


def test_claudes_signature_is_not_wrapped():
    assert write(Reasoning(THOUGHT, Signature("anthropic", SIGNATURE))).content[0].to_dict() == THINKING


@pytest.mark.parametrize(
    ("part", "fields", "stop"),
    [
        (Text("a"), {}, ("end_turn", None)),
        (Text("a"), {"stop_sequence": "END"}, ("stop_sequence", "END")),
        (Text("a"), {"finish": "content_filter"}, ("refusal", None)),
        (ToolCall("c", "f", ""), {"finish": "stop"}, ("tool_use", None)),
        (ToolCall("c", "f", '{"a'), {"finish": "length"}, ("max_tokens", None)),
    ],
)
def test_stop_reasons(part, fields, stop):
    answer = write(part, **fields)
    assert (answer.stop_reason, answer.stop_sequence) == stop


def test_arguments_that_are_not_json_are_not_passed_off_as_none():
    assert write(ToolCall("c", "f", '{"a')).content[0].input == {"INVALID_JSON": '{"a'}


def test_cached_tokens_are_not_counted_twice():
    usage = write(Text("a"), usage=Usage(100, 7, cached_input=60, cache_write=30, reasoning=4)).usage
    assert (usage.input_tokens, prompt_tokens(usage), usage.output_tokens) == (10, 100, 7)
    assert usage.output_tokens_details.thinking_tokens == 4
