import pytest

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
from gateway.protocols.openai.translator import OpenAIChatTranslator
from tests.support.openai_backend import HI
from tests.support.openai_schema import check_chat_request
from tests.support.openai_translation import PNG, PNG_URL, SCHEMA

HOSTED = OpenAIChatTranslator(hosted=True)
ENGINE = OpenAIChatTranslator()
EXTENSIONS = ["top_k", "chat_template_kwargs", "continue_final_message", "add_generation_prompt"]
EXTENSIONS += ["reasoning", "reasoning_content"]
USER = Message("user", [Text("Hi")])
SEAL = Signature("gemini", "sealed")
CALLING = Message("assistant", [ToolCall("a", "shot", "{}", SEAL), ToolCall("b", "shot", "{}")])


def write(*messages, translator=ENGINE, stream=False, **fields):
    body = translator.write_request(Chat(messages=list(messages or [USER]), **fields), "served", stream)
    check_chat_request(body, EXTENSIONS if translator is ENGINE else ())
    return body


def test_nothing_is_sent_that_was_not_asked_for():
    assert write(tool_choice=ToolChoice("auto"), parallel_tool_calls=True) == {
        "model": "served",
        "messages": HI,
    }


@pytest.mark.parametrize(
    ("translator", "own"),
    [
        (ENGINE, {"max_tokens": 7, "top_k": 4, "chat_template_kwargs": {"enable_thinking": True}}),
        (HOSTED, {"max_completion_tokens": 7}),
    ],
)
def test_settings_are_carried_as_far_as_the_backend_knows_them(translator, own):
    sampling = {"temperature": 0, "top_p": 0.5, "seed": 0, "presence_penalty": 0.1, "frequency_penalty": 0.2}
    same = {**sampling, "stop": ["END"], "user": "ann", "parallel_tool_calls": False}
    body = write(
        translator=translator,
        stream=True,
        tools=[Tool("weather", "Now", SCHEMA, strict=True, cache={"type": "ephemeral"})],
        tool_choice=ToolChoice("required", "weather"),
        max_tokens=7,
        top_k=4,
        thinking=Thinking(effort="low"),
        output=JsonOutput(SCHEMA),
        **same,
    )
    function = {"name": "weather", "description": "Now", "parameters": SCHEMA, "strict": True}
    assert body == {
        "model": "served",
        "messages": HI,
        "tools": [{"type": "function", "function": function}],
        "tool_choice": {"type": "function", "function": {"name": "weather"}},
        "reasoning_effort": "low",
        "response_format": {"type": "json_schema", "json_schema": {"name": "response", "schema": SCHEMA}},
        "stream": True,
        "stream_options": {"include_usage": True},
        **same,
        **own,
    }
    assert any(path[0] in own for path in translator.max_tokens_paths)


def test_opening_system_messages_become_one_and_later_ones_stay_in_place():
    first, second, later = (Message("system", [Text(text)]) for text in "ABC")
    expected = [{"role": "system", "content": "A\n\nB"}, *HI, {"role": "system", "content": "C"}]
    assert write(first, second, USER, later)["messages"] == expected


def test_an_image_in_a_tool_result_arrives_as_an_image_after_all_the_results():
    shot = ToolResult("a", [Text("The page"), Image(PNG, "image/png")])
    failed = ToolResult("b", [Text("No screen")], is_error=True)
    *_, first, second, user = write(USER, CALLING, Message("user", [shot, failed, Text("Well?")]))["messages"]
    assert first == {"role": "tool", "tool_call_id": "a", "content": "The page"}
    assert second == {"role": "tool", "tool_call_id": "b", "content": "Error: No screen"}
    assert user["content"] == [
        {"type": "text", "text": "Attached to the result of tool call a:"},
        {"type": "image_url", "image_url": {"url": PNG_URL}},
        {"type": "text", "text": "Well?"},
    ]


def test_media_keep_their_form():
    parts = [
        Image(url="https://example.com/a.png", detail="low"),
        Document("JVBE", "application/pdf", name="a.pdf"),
    ]
    assert write(Message("user", parts))["messages"][0]["content"] == [
        {"type": "image_url", "image_url": {"url": "https://example.com/a.png", "detail": "low"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBE"}},
    ]
    with pytest.raises(GatewayError, match="no document by URL"):
        write(Message("user", [Document(url="https://example.com/a.pdf")]))


def test_earlier_reasoning_goes_to_engines_under_both_names_and_never_with_a_signature():
    said = Message("assistant", [Reasoning("Hm.", SEAL), Reasoning("", SEAL, redacted=True), Text("A")])
    plain = {"role": "assistant", "content": "A"}
    assert write(USER, said, USER)["messages"][1] == plain | {"reasoning": "Hm.", "reasoning_content": "Hm."}
    assert write(USER, said, USER, translator=HOSTED)["messages"][1] == plain


def test_a_prefill_is_continued_or_refused():
    messages = USER, Message("assistant", [Text("Once")])
    body = write(*messages, prefill=True)
    assert (body["continue_final_message"], body["add_generation_prompt"]) == (True, False)
    with pytest.raises(GatewayError) as caught:
        write(*messages, prefill=True, translator=HOSTED)
    assert caught.value.is_unsupported


@pytest.mark.parametrize(
    ("thinking", "effort"),
    [
        (Thinking(enabled=False), None),
        (Thinking(), None),
        (Thinking(budget_tokens=1024), "low"),
        (Thinking(budget_tokens=10000), "medium"),
        (Thinking(budget_tokens=31999), "high"),
        (Thinking(effort="max", budget_tokens=1024), "high"),
    ],
)
def test_thinking_becomes_a_switch_and_an_effort(thinking, effort):
    body = write(thinking=thinking)
    assert body["chat_template_kwargs"] == {"enable_thinking": thinking.enabled}
    assert body.get("reasoning_effort") == effort


def test_long_user_ids_are_shortened_and_stay_apart():
    first, second = (write(translator=HOSTED, user="u" * 150 + end)["user"] for end in "12")
    assert first != second
    assert len(first) == 64


@pytest.mark.parametrize(
    "fields",
    [
        {"top_k": 1},
        {"temperature": "0"},
        {"messages": [{"role": "user"}]},
        {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": PNG_URL}]}]},
        {"messages": [{"role": "tool", "tool_call_id": "a", "content": ""}]},
    ],
)
def test_the_schema_check_can_fail(fields):
    with pytest.raises(AssertionError):
        check_chat_request({"model": "m", "messages": HI, **fields})
