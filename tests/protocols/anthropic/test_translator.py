"""A neutral chat as Anthropic would accept it, and its plain answer read back."""

import copy
from hashlib import sha256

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
from gateway.protocols.anthropic.translator import AnthropicTranslator
from tests.support.anthropic_backend import CALLS, MODEL, SIGNATURE, THINKING, THOUGHT, check_request, message
from tests.support.sdk_types import Invalid

CACHE = {"type": "ephemeral"}
HI = Message("user", [Text("Hi")])
SIGNED = Reasoning(THOUGHT, Signature("anthropic", SIGNATURE))
TOOLS = [Tool("f")]
ADAPTIVE = {"type": "adaptive", "display": "summarized"}


def write(*messages, **fields):
    chat = Chat(messages=list(messages) or [HI], **fields)
    before = copy.deepcopy(chat)
    body = AnthropicTranslator().write_request(chat, "claude", False)
    check_request(body)
    assert chat == before
    return body


def text(words, **more):
    return {"type": "text", "text": words, **more}


def step(*reasoning, id="c"):
    call = ToolCall(id, "f", "", Signature("gemini", "theirs"))
    return Message("assistant", [*reasoning, call]), Message("user", [ToolResult(id, [Text("ok")])])


def budget(tokens):
    return {"type": "enabled", "budget_tokens": tokens}


@pytest.mark.parametrize(
    "change",
    [
        {"seed": 1},
        {"max_tokens": None},
        {"stop_sequences": "END"},
        {"tools": [{"name": "f"}]},
        {"thinking": budget(9000)},
        {"messages": [{"role": "user", "content": [text("Hi", detail="low")]}]},
        {"messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c"}]}]},
        {"messages": [{"role": "assistant", "content": [THINKING | {"signature": "forged"}]}]},
    ],
)
def test_the_validator_is_strict(change):
    with pytest.raises(Invalid):
        check_request(write() | change)


def test_a_small_chat_has_nothing_extra():
    body = write(seed=1, presence_penalty=0, tool_choice=ToolChoice("auto"), parallel_tool_calls=False)
    assert body == {
        "model": "claude",
        "max_tokens": 8192,
        "messages": [{"role": "user", "content": [text("Hi")]}],
    }


def test_turns_are_merged_ordered_and_rid_of_empty_text():
    body = write(
        Message("system", [Text("One", CACHE)]),
        HI,
        Message("assistant", [Text(" \n"), Reasoning("unsigned")]),
        Message("user", [Text("Again"), Text("", CACHE)]),
        Message("system", [Text("Two")]),
        Message("assistant", [ToolCall("a", "f", '{"x": 1}'), SIGNED, ToolCall("b", "f", "")]),
        Message("user", [ToolResult("a", [Text("")], is_error=True), Text("Note")]),
        Message("user", [ToolResult("b", [Image("aGk=", "image/jpg", cache=CACHE)])]),
        Message("assistant", [Text("The answer is ")]),
    )
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/jpeg", "data": "aGk="}}
    assert body["system"] == [text("One", cache_control=CACHE)]
    assert [turn["content"] for turn in body["messages"]] == [
        [text("Hi"), text("Again", cache_control=CACHE), text("Two")],
        [
            THINKING,
            {"type": "tool_use", "id": "a", "name": "f", "input": {"x": 1}},
            {"type": "tool_use", "id": "b", "name": "f", "input": {}},
        ],
        [
            {"type": "tool_result", "tool_use_id": "a", "is_error": True},
            {"type": "tool_result", "tool_use_id": "b", "content": [image], "cache_control": CACHE},
            text("Note"),
        ],
        [text("The answer is")],
    ]


def test_files_keep_their_kind():
    files = [
        Image(url="https://a.test/i"),
        Document("aGk=", "application/pdf", name="a"),
        Document("aGk=", "text/csv"),
    ]
    assert write(Message("user", files))["messages"][0]["content"] == [
        {"type": "image", "source": {"type": "url", "url": "https://a.test/i"}},
        {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": "aGk="},
            "title": "a",
        },
        {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": "hi"}},
    ]


def test_foreign_and_repeated_ids_become_valid_and_stay_so_as_the_history_grows():
    steps = [turn for id in ("f:0", "f.0", "f:0", "call_0", "call_0", "") for turn in step(id=id)]
    assert write(HI, *steps)["messages"][:7] == write(HI, *steps[:6])["messages"]


@pytest.mark.parametrize("user", ["ann@example.com", "u" * 300])
def test_a_user_id_that_claude_would_refuse_is_hashed(user):
    assert write(user=user)["metadata"] == {"user_id": sha256(user.encode()).hexdigest()}


def test_only_claudes_own_reasoning_goes_back():
    redacted = Reasoning("", Signature("anthropic", "hidden"), redacted=True)
    foreign = [Reasoning("unsigned"), Reasoning("theirs", Signature("gemini", "x"))]
    body = write(HI, *step(*foreign, SIGNED, redacted), thinking=Thinking(budget_tokens=2000))
    assert body["messages"][1]["content"][:-1] == [THINKING, {"type": "redacted_thinking", "data": "hidden"}]
    assert body["thinking"] == budget(2000)


@pytest.mark.parametrize(
    ("messages", "thinks"),
    [
        ([HI, *step()], False),
        ([HI, *step(Reasoning("lost its signature"))], False),
        ([HI, *step(), Message("assistant", [Text("Done")]), HI], True),
        ([HI, Message("assistant", [Text("Prefill")])], False),
    ],
)
def test_thinking_is_left_off_where_claude_would_refuse_it(messages, thinks):
    assert ("thinking" in write(*messages, thinking=Thinking(budget_tokens=2000))) is thinks


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"max_tokens": 0}, {"max_tokens": 0}),
        ({"temperature": 1.7, "top_p": 1}, {"temperature": 1, "top_p": None}),
        ({"temperature": 0, "top_p": 0.5, "top_k": 4}, {"temperature": 0, "top_p": 0.5, "top_k": 4}),
        ({"stop": ["END"], "user": "u"}, {"stop_sequences": ["END"], "metadata": {"user_id": "u"}}),
        (
            {"thinking": Thinking(False), "temperature": 0},
            {"thinking": {"type": "disabled"}, "temperature": 0},
        ),
        (
            {"thinking": Thinking(effort="minimal"), "temperature": 0},
            {"thinking": ADAPTIVE, "output_config": {"effort": "low"}, "temperature": None},
        ),
        ({"thinking": Thinking(budget_tokens=10000)}, {"thinking": budget(10000), "max_tokens": 18192}),
        ({"thinking": Thinking(budget_tokens=10)}, {"thinking": budget(1024)}),
        ({"thinking": Thinking(budget_tokens=9000), "max_tokens": 4000}, {"thinking": budget(2000)}),
        (
            {"thinking": Thinking(budget_tokens=9000), "max_tokens": 1024},
            {"thinking": None, "max_tokens": 1024},
        ),
        (
            {"thinking": Thinking(), "tools": TOOLS, "tool_choice": ToolChoice("required")},
            {"thinking": None, "tool_choice": {"type": "any"}},
        ),
        (
            {"tools": TOOLS, "tool_choice": ToolChoice("required", "f")},
            {"tool_choice": {"type": "tool", "name": "f"}},
        ),
        (
            {"tools": TOOLS, "parallel_tool_calls": False},
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
        ),
        (
            {"tools": TOOLS, "tool_choice": ToolChoice("none"), "parallel_tool_calls": False},
            {"tool_choice": {"type": "none"}},
        ),
        (
            {"tools": [Tool("f", "Does", {"$defs": {}}, True, CACHE)]},
            {
                "tools": [
                    {
                        "name": "f",
                        "description": "Does",
                        "input_schema": {"type": "object", "$defs": {}, "additionalProperties": False},
                        "strict": True,
                        "cache_control": CACHE,
                    }
                ]
            },
        ),
        (
            {"output": JsonOutput({"type": "object"}, "name")},
            {
                "output_config": {
                    "format": {
                        "type": "json_schema",
                        "schema": {"type": "object", "additionalProperties": False},
                    }
                }
            },
        ),
    ],
)
def test_settings(fields, expected):
    body = write(**fields)
    assert {name: body.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("messages", "fields", "cause"),
    [
        ([HI], {"output": JsonOutput()}, "no JSON mode"),
        ([HI, Message("assistant", [Text("Hello")]), Message("user", [Text("")])], {}, "not empty"),
        ([Message("system", [Image(url="https://a.test")]), HI], {}, "only text"),
        ([Message("user", [Document("/w==", "text/plain")])], {}, "UTF-8"),
    ],
)
def test_what_cannot_be_carried_is_a_400(messages, fields, cause):
    with pytest.raises(GatewayError, match=cause) as caught:
        write(*messages, **fields)
    assert caught.value.status == 400


def test_an_answer_is_read_without_the_blocks_that_have_no_neutral_form():
    unknown = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}, "text": 5}
    answer = message([THINKING, text("a"), unknown, text("b"), CALLS[0]], "tool_use")
    assert AnthropicTranslator().read_answer(answer, "asked") == Answer(
        id="msg_01",
        model=MODEL,
        parts=[SIGNED, Text("a"), Text("b"), ToolCall("toolu_01A", "get_weather", '{"city":"Paris"}')],
        finish="tool_calls",
        usage=Usage(input=40, output=30, cached_input=25, cache_write=5, reasoning=12),
    )


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("stop_sequence", "stop"),
        ("pause_turn", "length"),
        ("not_invented_yet", "length"),
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("refusal", "content_filter"),
    ],
)
def test_stop_reasons(reason, finish):
    assert AnthropicTranslator().read_answer(message(stop_reason=reason), "m").finish == finish


def test_an_answer_that_broke_its_schema_is_not_a_success():
    with pytest.raises(GatewayError, match="schema"):
        AnthropicTranslator().read_answer(message(stop_reason="schema_enforcement_failed"), "m")
