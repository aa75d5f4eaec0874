"""What reaches a template. For vLLM and llama.cpp, the expected values are what real servers gave."""

import copy
import json
import random

import pytest

from gateway.core.errors import GatewayError
from gateway.tokenization.styles import LLAMACPP, SGLANG, VLLM
from tests.support.tokenizers import chat_query, hub_tokenizer, with_template

DUMP = "{{ messages | tojson }}"
LOOPS_OVER_PARTS = "{% for m in messages %}{% for p in m.content %}{% endfor %}{% endfor %}"
LINES = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}{{ '>' if add_generation_prompt }}"
HI = {"role": "user", "content": "Hi"}
ANSWER = {"role": "assistant", "content": "So "}
PARTS = [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 100_000}}
CALL = {"type": "function", "function": {"name": "f", "arguments": '{"z":1,"a":"é"}'}, "id": "c"}
TOOL = {"function": {"parameters": {"z": "<é&'>", "a": 1}, "name": "f"}, "type": "function"}
CONTINUE = {"add_generation_prompt": False, "continue_final_message": True}


@pytest.fixture
def render(tmp_path):
    def run(template, messages=(HI,), style=VLLM, **fields):
        body = {"messages": list(messages), **fields}
        before = copy.deepcopy(body)
        text = with_template(template, tmp_path, style).render(chat_query(body))
        assert body == before, "the request is still to be sent, and must not change"
        return text

    return run


@pytest.mark.parametrize(
    ("style", "function"),
    [
        (VLLM, '{"name": "f", "description": null, "parameters": {"z": "<é&\'>", "a": 1}}'),
        (LLAMACPP, '{"name": "f", "description": "", "parameters": {"z": "<é&\'>", "a": 1}}'),
        (
            SGLANG,
            '{"parameters": {"z": "<é&\'>", "a": 1}, "name": "f", "description": null}',
        ),
    ],
)
def test_tools_are_rebuilt_and_printed_unsorted_and_unescaped(render, style, function):
    assert render("{{ tools[0].function | tojson }}", style=style, tools=[TOOL]) == function


@pytest.mark.parametrize(
    ("style", "expected"),
    [(VLLM, "user:a\nb;assistant:So ;>"), (LLAMACPP, "user:a\nb;>So "), (SGLANG, "user:a b;user:So ;>")],
)
def test_parts_and_a_final_assistant_message(render, style, expected):
    assert render(LINES, [{"role": "user", "content": PARTS}, ANSWER], style) == expected


@pytest.mark.parametrize(
    ("loops", "as_parts"),
    [
        (LOOPS_OVER_PARTS, True),
        (
            "{% set r = messages[0:] %}{% for m in r | list %}"
            "{% for p in m['content'] %}{% endfor %}{% endfor %}",
            True,
        ),
        (
            "{% set n = namespace(r=messages) %}{% for m in n.r %}"
            "{% for p in m.content %}{% endfor %}{% endfor %}",
            True,
        ),
        (
            "{% macro f(c) %}{% for p in c %}{% endfor %}{% endmacro %}"
            "{% for m in messages %}{{ f(m.content) }}{% endfor %}",
            True,
        ),
        ("{% for p in content %}{% endfor %}", True),
        ("{% macro f(content) %}{% for p in content %}{% endfor %}{% endmacro %}", False),
        ("{% for p in messages[0].content %}{% endfor %}", False),
    ],
)
def test_vllm_passes_parts_to_a_template_that_loops_over_them(render, loops, as_parts):
    [message] = json.loads(render(loops + DUMP))
    assert message["content"] == ([{"type": "text", "text": "Hi"}] if as_parts else "Hi")


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content"])
def test_vllm_reshapes_a_turn_with_tools(render, field):
    turn = {"role": "assistant", "content": None, field: "Hm", "tool_calls": [CALL], "unknown": 1}
    result = {"role": "tool", "content": PARTS, "tool_call_id": "c", "name": "f"}
    call = {"id": "c", "function": {"arguments": {"z": 1, "a": "é"}, "name": "f"}, "type": "function"}
    shaped = {"thinking": "Hm", "role": "assistant", "content": [], "tool_calls": [call], "reasoning": "Hm"}
    expected = [{**shaped, "reasoning_content": "Hm"}, {**result, "content": "a\nb"}]
    assert render(LOOPS_OVER_PARTS + DUMP, [turn, result]) == json.dumps(expected, ensure_ascii=False)


def test_vllm_merges_developers_into_the_system_unless_the_template_knows_them(render):
    messages = [{"role": "system", "content": "S"}, HI, {"role": "developer", "content": "D"}]
    assert render(LINES, messages) == "system:S\n\nD;user:Hi;>"
    assert render(LINES + "{# 'developer' #}", messages) == "system:S;user:Hi;developer:D;>"


def test_vllm_drops_a_billing_header(render):
    system = {"role": "system", "content": "x-anthropic-billing-header: 1\nS"}
    assert render(LINES, [system]) == "system:S;>"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "||None"),
        ({"reasoning_effort": "none"}, "none|False|None"),
        ({"reasoning_effort": "low", "chat_template_kwargs": {"enable_thinking": False}}, "low|False|None"),
        ({"chat_template_kwargs": {"reasoning_effort": "auto", "enable_thinking": None}}, "||None"),
        ({"documents": [{"text": "x"}]}, "||[{'text': 'x'}]"),
    ],
)
def test_vllm_options(render, fields, expected):
    assert render("{{ reasoning_effort }}|{{ enable_thinking }}|{{ documents }}", **fields) == expected


def test_continuing_keeps_a_trailing_space_only_if_the_template_does(render):
    assert render(LINES, [HI, ANSWER], **CONTINUE) == "user:Hi;assistant:So "
    assert render(LINES.replace("m.content", "m.content | trim"), [HI, ANSWER], **CONTINUE).endswith(":So")
    with pytest.raises(GatewayError, match="does not print the final message"):
        render("{{ messages[0].content }}", [HI, ANSWER], **CONTINUE)


def test_sglang_encodes_a_continued_answer_apart():
    tokenizer, answer = hub_tokenizer(style=SGLANG), {"role": "assistant", "content": "\n\nSo"}
    opening = tokenizer.tokenize(chat_query({"messages": [HI]})).tokens
    tokens = tokenizer.tokenize(chat_query({"messages": [HI, answer], **CONTINUE})).tokens
    assert tokens[: len(opening)] == opening
    assert tokenizer.detokenize(tokens[len(opening) :]) == "\n\nSo"


def test_sglang_shows_only_the_tools_that_may_be_chosen(render):
    template = "{{ (tools or []) | map(attribute='function.name') | join }}"
    other = {"type": "function", "function": {"name": "g"}}
    for choice, expected in (("auto", "fg"), ("none", ""), (other, "g")):
        assert render(template, style=SGLANG, tools=[TOOL, other], tool_choice=choice) == expected


def test_llamacpp_folds_a_system_message_that_the_template_would_refuse(render):
    template = "{{ raise_exception('no') if messages[0].role == 'system' }}" + LINES
    assert render(template, [{"role": "system", "content": "S"}, HI], LLAMACPP) == "user:S\nHi;>"


def test_llamacpp_continues_one_final_answer_and_refuses_two(render):
    assert render(LINES, [HI, {**ANSWER, "tool_calls": [CALL]}], LLAMACPP) == "user:Hi;>So "
    with pytest.raises(GatewayError, match="two assistant messages"):
        render(LINES, [HI, ANSWER, ANSWER], LLAMACPP)


def test_llamacpp_keeps_arguments_as_text_for_a_template_that_needs_text(render):
    template = "{% for m in messages %}{% for c in m.tool_calls %}{{ '' + c.function.arguments }}{% endfor %}"
    template += "{% endfor %}"
    messages = [{"role": "assistant", "tool_calls": [CALL]}, HI]
    assert render(template, messages, LLAMACPP) == CALL["function"]["arguments"]


def test_llamacpp_turns_thinking_on_for_a_reasoning_template_and_prefills_it_in_its_own_way(tmp_path):
    template = (
        "{% for m in messages %}{{ m.reasoning_content }}{{ m.content }}{% endfor %}{{ enable_thinking }}"
    )
    tokenizer = with_template(template, tmp_path, LLAMACPP)
    assert tokenizer.render(chat_query({"messages": [HI]})) == "HiTrue"
    assert tokenizer.count(chat_query({"messages": [HI]})).origin == "local"
    assert tokenizer.count(chat_query({"messages": [HI, ANSWER]})).origin == "estimate"


@pytest.mark.parametrize("style", [VLLM, LLAMACPP, SGLANG])
def test_an_image_makes_the_count_an_estimate(style):
    plain, pictured = (
        hub_tokenizer(style=style).tokenize(chat_query({"messages": [{"role": "user", "content": content}]}))
        for content in (PARTS, [*PARTS, IMAGE])
    )
    assert (pictured.origin, pictured.count, pictured.tokens) == (
        "estimate",
        plain.count + 4096,
        None,
    )


def test_a_template_in_the_request_is_never_run(tmp_path):
    query = chat_query({"messages": [HI], "chat_template": "{{ 6 * 7 }}"})
    for tokenizer in (hub_tokenizer(), with_template("{{ raise_exception('no') }}", tmp_path)):
        assert "42" not in tokenizer.render(query)
        assert tokenizer.count(query).origin == "estimate"


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"messages": [{"content": "Hi"}]}, "messages"),
        ({"messages": [{"role": "user", "content": 3}]}, "messages"),
        ({"messages": [{"role": "user", "content": [{"type": "poem"}]}]}, "messages"),
        ({"messages": [{"role": "assistant", "tool_calls": [{**CALL, "id": None}]}]}, "messages"),
        ({"messages": [{"role": "user", "content": "\ud83d"}]}, None),
        ({"tools": [{"type": "custom"}]}, "tools"),
        ({"documents": ["x"]}, "documents"),
        ({"reasoning_effort": "huge"}, "reasoning_effort"),
        ({"chat_template_kwargs": {"chat_template": "x"}}, "chat_template_kwargs"),
        ({"continue_final_message": True}, "continue_final_message"),
    ],
)
def test_refusals_name_their_field(fields, param):
    with pytest.raises(GatewayError) as caught:
        hub_tokenizer().count(chat_query({"messages": [HI], **fields}))
    assert (caught.value.status, caught.value.param) == (400, param)


def damage(value, rng):
    if rng.random() < 0.04:
        return rng.choice([None, 1, True, "", "x", [], {}, [None], [[]], {"type": []}, "\ud800"])
    if isinstance(value, dict):
        return {name: damage(item, rng) for name, item in value.items() if rng.random() > 0.02}
    return [damage(item, rng) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("template", [LINES + DUMP, LOOPS_OVER_PARTS + DUMP, "{{ messages[1:] }}"])
def test_damaged_requests_are_counted_or_refused_and_never_crash(tmp_path, template):
    tokenizers = [with_template(template, tmp_path, style) for style in (VLLM, LLAMACPP, SGLANG)]
    rng, outcomes = random.Random(1), set()
    messages = [
        {"role": "system", "content": PARTS},
        {"role": "developer", "content": "D", "name": "n"},
        {"role": "assistant", "content": None, "reasoning_content": "Hm", "tool_calls": [CALL]},
        {"role": "tool", "content": PARTS, "tool_call_id": "c"},
        {"role": "assistant", "content": PARTS},
    ]
    for _ in range(1500):
        fields = {"messages": messages, "tools": [TOOL]}
        body = {name: [damage(item, rng) for item in items] for name, items in fields.items()}
        body |= {"tool_choice": damage(TOOL, rng), **rng.choice([{}, CONTINUE])}
        try:
            outcomes.add(rng.choice(tokenizers).count(chat_query(body)).origin)
        except GatewayError as error:
            outcomes.add(error.status)
    assert outcomes - {"estimate"} == {"local", 400}
