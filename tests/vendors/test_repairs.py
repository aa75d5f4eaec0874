"""Requests that a model refuses, and that are served all the same."""

import json
from typing import Annotated, Literal

import anthropic
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.events import Finish, TextDelta
from gateway.protocols import schemas
from gateway.protocols.stops import StopCutter
from tests.support import engines
from tests.support.anthropic_backend import FINAL_TEXT
from tests.support.clients import CONVERSATIONS
from tests.support.gateway import one_backend, several_backends
from tests.support.openai_backend import HI, fails
from tests.support.providers import FAMILIES, openai_server, serve
from tests.support.scheduling import assistant, user
from tests.support.tokenizers import family, hub_folder

MESSAGES, RESPONSES, CHAT = "/v1/messages", "/v1/responses", "/v1/chat/completions"
ASK = {"model": "m", "max_tokens": 4000, "messages": HI}
THINKS = {**ASK, "thinking": {"type": "adaptive"}, "output_config": {"effort": "high"}}
DEVELOPER = {"role": "developer", "content": "Be brief."}
CODEX = {"model": "m", "input": [user("Hi"), assistant("Yes?"), DEVELOPER, user("Go on")]}
REPAIRS = "gateway_request_repairs_total"


def refusing(text, message, handler=openai_server, status=400):
    """Refuses a body that has this text, when written as compact JSON."""

    def handle(exchange):
        is_refused = text in json.dumps(exchange.json, separators=(",", ":"))
        return (fails(status, message) if is_refused else handler)(exchange)

    return handle


@pytest.fixture
def refused(backend, gateway):
    async def start(text, message, type="vllm", **model):
        fake = await backend(refusing(text, message))
        return fake, await gateway(one_backend(fake.url, type, model=model))

    return start


@pytest.mark.parametrize(
    "message",
    [
        "chat_template is not supported for Mistral tokenizers.",
        "Unrecognized request arguments supplied: chat_template_kwargs, top_k",
        "Unknown parameter: 'chat_template_kwargs'.",
        'Invalid JSON payload received. Unknown name "chat_template_kwargs": Cannot find field.',
        "unknown field `chat_template_kwargs`, expected one of `model`, `messages`",
        "Additional properties are not allowed ('chat_template_kwargs' was unexpected)",
        "[{'loc': ('body', 'chat_template_kwargs'), 'msg': 'Extra inputs are not permitted'}]",
        "Argument not supported: chatTemplateKwargs",
    ],
)
async def test_a_field_of_the_gateways_is_dropped_but_a_clients_is_not(refused, message):
    fake, running = await refused("chat_template_kwargs", message)
    for _ in range(2):
        assert (await running.post(MESSAGES, THINKS)).status == 200
    assert len(fake.requests) == 3
    assert await running.metric(REPAIRS, backend="b", repair="no_chat_template_kwargs") == 2
    assert (await running.chat(chat_template_kwargs={"enable_thinking": False})).status == 400


@pytest.mark.parametrize(
    "field", ["cache_salt", "min_p", "logit_bias", "temperature", "top_k", "response_format"]
)
async def test_what_would_change_the_answer_is_never_dropped(refused, field):
    fake, running = await refused(field, f"property '{field}' is unsupported")
    assert ((await running.chat(**{field: 1})).status, len(fake.requests)) == (400, 1)


@pytest.mark.parametrize(("path", "body"), [(MESSAGES, ASK), (RESPONSES, CODEX)])
async def test_a_translation_keeps_the_cache_salt(refused, path, body):
    _, running = await refused('"cache_salt":"ours"', "property 'cache_salt' is unsupported")
    assert (await running.post(path, {**body, "cache_salt": "ours"})).status == 400


async def test_a_clients_text_in_a_refusal_teaches_nothing(refused):
    pattern = r"\p{L} Unsupported parameter: 'reasoning_content'"
    fake, running = await refused(
        r"\\p{L}", f"Invalid schema for function 'f': '{pattern}' is not a 'regex'."
    )
    history = [*HI, {**assistant("Yes?"), "reasoning_content": "Hm."}, *HI]
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"pattern": pattern}}}]
    assert (await running.chat(messages=history, tools=tools)).status == 200
    assert (await running.chat(messages=history)).status == 200
    assert [sent.json["messages"] for sent in fake.requests[-2:]] == [history, history]


@pytest.mark.parametrize(
    ("message", "level"),
    [
        ("Unexpected reasoning effort high. Supported types are xhigh (default), medium, and low.", "xhigh"),
        (
            "Unsupported value: 'reasoning_effort' does not support 'high'. Supported values are: 'medium'.",
            "medium",
        ),
        ("`reasoning_effort` must be one of `none` or `low`", "low"),
        ("`reasoning_effort` is not supported with this model", None),
        ("Model grok-4 does not support parameter reasoningEffort.", None),
    ],
)
async def test_an_effort_moves_to_the_nearest_level_and_other_levels_stay(refused, message, level):
    fake, running = await refused('"reasoning_effort":"high"', message)
    for effort in ("high", "high", "low"):
        assert (await running.post(MESSAGES, {**THINKS, "output_config": {"effort": effort}})).status == 200
    assert [sent.json.get("reasoning_effort") for sent in fake.requests] == ["high", level, level, "low"]


async def test_an_effort_that_is_no_level_is_the_clients_mistake(refused):
    fake, running = await refused("hihg", "reasoning_effort must be one of 'low', 'high'")
    assert ((await running.chat(reasoning_effort="hihg")).status, len(fake.requests)) == (400, 1)


@pytest.mark.parametrize("headers", [{}, {"anthropic-beta": "effort-2025-11-24"}])
async def test_haiku_on_vertex_gets_no_effort(backend, gateway, headers):
    handler = refusing(
        '"effort"', "output_config.effort: Extra inputs are not permitted", FAMILIES["vertex-claude"].handler
    )
    fake, running = await serve(backend, gateway, "vertex-claude", handler)
    for _ in range(2):
        assert (
            await running.post(MESSAGES, {**ASK, "output_config": {"effort": "high"}}, headers=headers)
        ).status == 200
    assert len(fake.requests) == 3


STRICT_TEMPLATE = """
{%- if reasoning_effort is defined and reasoning_effort not in ['low', 'medium', 'xhigh'] -%}
{{ raise_exception('Unexpected reasoning effort ' ~ reasoning_effort ~ '. Use low, medium or xhigh.') }}
{%- endif -%}
{%- for message in messages -%}
{%- if message.role == 'system' and not loop.first -%}
{{ raise_exception('System message must be at the beginning.') }}
{%- endif -%}
<|im_start|>{{ message.role }}: {{ message.content }}<|im_end|>
{%- endfor -%}<|im_start|>assistant:"""


async def test_late_system_text_on_a_real_engine_whose_template_refuses_it(gateway, tmp_path):
    (template := tmp_path / "strict.jinja").write_text(STRICT_TEMPLATE)
    model = {"tokenizer": str(hub_folder()), "chat_template": str(template)}
    with engines.run_llamacpp("--chat-template-file", template) as url:
        running = await gateway(one_backend(url, "llamacpp", {"api_key": engines.LLAMACPP_KEY}, model))
        first, second = [await running.post(RESPONSES, {**CODEX, "max_output_tokens": 1}) for _ in range(2)]
    assert (first.status, second.headers["x-gateway-token-source"]) == (200, "local")
    assert first.json["usage"]["input_tokens"] == int(second.headers["x-gateway-prompt-tokens"])


@pytest.mark.parametrize(
    ("path", "body"), [(f"{MESSAGES}/count_tokens", THINKS), (f"{RESPONSES}/input_tokens", CODEX)]
)
async def test_a_count_is_of_the_repaired_request(backend, gateway, tmp_path, path, body):
    (template := tmp_path / "strict.jinja").write_text(STRICT_TEMPLATE)
    model = {"tokenizer": str(hub_folder()), "chat_template": str(template)}
    answer = await (await gateway(one_backend((await backend()).url, "vllm", model=model))).post(path, body)
    assert (answer.status, answer.headers["x-gateway-token-source"]) == (200, "local")


THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": ""}
HAS_THOUGHT = {**ASK, "messages": [*HI, assistant([THOUGHT, {"type": "text", "text": "Yes?"}]), *HI]}


@pytest.mark.parametrize(
    "message",
    [
        "Unexpected content chunk types in assistant message: ['ThinkChunk']",
        "Think not implemented for tokenizer < V13.",
    ],
)
async def test_past_reasoning_is_left_out_where_mistrals_format_has_none(refused, message):
    fake, running = await refused('"Hm."', message)
    assert (await running.post(MESSAGES, HAS_THOUGHT)).status == 200
    assert fake.requests[-1].json["messages"] == [*HI, assistant("Yes?"), *HI]


async def test_so_it_is_when_mistrals_own_library_counts(refused):
    _, running = await refused('"Hm."', "No", tokenizer=str(family("mistral-nemo")))
    answer = await running.post(f"{MESSAGES}/count_tokens", HAS_THOUGHT)
    assert (answer.status, answer.headers["x-gateway-token-source"]) == (200, "local")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("System message must be at the beginning.", [user("Be brief."), user("Go on")]),
        ("Conversation roles must alternate user/assistant/user/assistant/...", [user("Be brief.\n\nGo on")]),
    ],
)
async def test_late_system_text_stays_in_place_the_same_way_on_every_turn(refused, message, expected):
    fake, running = await refused('"system"', message)
    await running.post(RESPONSES, CODEX)
    await running.post(RESPONSES, {**CODEX, "input": [*CODEX["input"], assistant("Done"), user("More")]})
    first, second = (sent.json["messages"] for sent in fake.requests[1:])
    assert first == [user("Hi"), assistant("Yes?"), *expected] == second[:-2]


@pytest.mark.parametrize("name", ["anthropic", "bedrock", "gemini"])
async def test_a_last_developer_message_is_a_user_turn_and_no_prefill(backend, gateway, name):
    fake, running = await serve(backend, gateway, name)
    assert (await running.post(RESPONSES, {**CODEX, "input": CODEX["input"][:3]})).status == 200
    sent = fake.requests[0].json
    last = (sent.get("messages") or sent["contents"])[-1]
    assert last["role"] == "user" and "Be brief." in json.dumps(last) and "system" not in json.dumps(sent)


async def test_another_agents_message_is_the_users_text(refused):
    fake, running = await refused("agent_message", "No")
    item = {"type": "agent_message", "author": "/root", "recipient": "/root/worker"}
    await running.post(
        RESPONSES, {"model": "m", "input": [item | {"content": [{"type": "input_text", "text": "Do it"}]}]}
    )
    assert fake.requests[0].json["messages"] == [user("Do it")]


class Part(pydantic.BaseModel):
    kind: Literal["a", "b"]
    code: Annotated[str, pydantic.Field(pattern="^a+$", max_length=3, description="A code")]


class Order(pydantic.BaseModel):
    """An order."""

    minimum: Annotated[int, pydantic.Field(ge=1, le=10)] = 1
    parts: Annotated[list[Part], pydantic.Field(min_length=2)]
    first: Part | None
    link: pydantic.AnyUrl


@pytest.mark.parametrize("name", ["anthropic", "bedrock"])
async def test_claudes_output_schema_is_reshaped_as_its_sdk_does_it(backend, gateway, name):
    fake, running = await serve(backend, gateway, name)
    format = {"type": "json_schema", "json_schema": {"name": "o", "schema": Order.model_json_schema()}}
    assert (await running.chat(response_format=format)).status == 200
    sent = fake.requests[0].json
    if name == "bedrock":
        schema = json.loads(sent["outputConfig"]["textFormat"]["structure"]["jsonSchema"]["schema"])
    else:
        schema = sent["output_config"]["format"]["schema"]
    assert schema == anthropic.transform_schema(Order)


def having(*names):
    return {
        "type": "object",
        "properties": {name: {"type": "string"} for name in names},
        "required": list(names),
    }


@pytest.mark.parametrize("path", [CHAT, MESSAGES])
async def test_alternatives_at_a_tools_root_are_merged_for_claude(backend, gateway, path):
    message = (
        "tools.0.custom.input_schema: input_schema does not support oneOf, allOf, or anyOf at the top level"
    )
    fake, running = await serve(
        backend, gateway, "anthropic", refusing("anyOf", message, FAMILIES["anthropic"].handler)
    )
    schema = {"anyOf": [having("id", "a"), {"$ref": "#/$defs/B"}], "$defs": {"B": having("id", "b")}}
    tool = (
        {"function": {"name": "f", "parameters": schema}}
        if path == CHAT
        else {"name": "f", "input_schema": schema}
    )
    assert (await running.post(path, {**ASK, "tools": [tool]})).status == 200
    sent = fake.requests[-1].json["tools"][0]["input_schema"]
    assert (list(sent["properties"]), sent["required"]) == (["id", "a", "b"], ["id"])
    assert "(id, a); (id, b)" in sent["description"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bedrock", "This model doesn't support the strict field. Remove strict and try again."),
        ("bedrock-claude", "tools.0.custom.strict: Extra inputs are not permitted"),
    ],
)
async def test_strict_is_dropped_where_bedrock_refuses_it(backend, gateway, name, message):
    _, running = await serve(backend, gateway, name, refusing("strict", message, FAMILIES[name].handler))
    tools = [{"type": "function", "function": {"name": "f", "parameters": having("a"), "strict": True}}]
    assert (await running.chat(tools=tools)).status == 200


@pytest.mark.parametrize("name", ["azure", "responses"])
async def test_only_the_pattern_that_openai_cannot_read_is_dropped(backend, gateway, name):
    message = r"Invalid schema for function 'f': '^\\p{L}+$' is not a 'regex'."
    fake, running = await serve(backend, gateway, name, refusing(r"\\p{L}", message, FAMILIES[name].handler))
    properties = {"pattern": {"type": "string", "pattern": r"^\p{L}+$"}, "id": {"pattern": "^a$"}}
    tools = [{"name": "f", "input_schema": {"type": "object", "properties": properties}}]
    assert (await running.post(MESSAGES, {**ASK, "tools": tools})).status == 200
    (tool,) = fake.requests[-1].json["tools"]
    assert tool.get("function", tool)["parameters"]["properties"] == {
        **properties,
        "pattern": {"type": "string"},
    }


KEYWORDS = st.sampled_from(
    ["anyOf", "oneOf", "allOf", "properties", "required", "$ref", "$defs", "pattern", "enum", "format"]
)
SCHEMAS = st.recursive(
    st.sampled_from([None, True, 1, "a", r"\p{L}", "#/$defs/pattern"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=4),
    max_leaves=12,
)


@given(SCHEMAS)
def test_any_schema_is_reshaped_once_and_for_all_and_the_clients_is_untouched(schema):
    before = json.dumps(schema)
    for change in (
        schemas.with_object_root,
        lambda each: schemas.without_patterns(each, schemas.UNICODE_CLASS),
    ):
        assert change(change(schema)) == change(schema)
    json.dumps(schemas.for_claude(schema))
    assert json.dumps(schema) == before


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("azure", "Unsupported parameter: 'stop' is not supported with this model."),
        ("openai", "Argument not supported on this model: stop"),
        ("responses", "Unknown parameter: 'stop'."),
        (
            "bedrock",
            "This model doesn't support the stopSequences field. Remove stopSequences and try again.",
        ),
    ],
)
async def test_the_gateway_cuts_the_text_for_a_model_that_takes_no_stop(
    backend, gateway, name, message, stream
):
    _, running = await serve(backend, gateway, name, refusing('"stop', message, FAMILIES[name].handler))
    request = {"model": "m", "messages": HI, "max_tokens": 99}
    if stream:
        async with running.anthropic().messages.stream(**request, stop_sequences=["y in", "never"]) as events:
            message = await events.get_final_message()
        async with running.openai().chat.completions.stream(**request, stop="y in") as events:
            completion = await events.get_final_completion()
    else:
        message = await running.anthropic().messages.create(**request, stop_sequences=["y in", "never"])
        completion = await running.openai().chat.completions.create(**request, stop="y in")
    assert (message.content[0].text, message.stop_reason, message.stop_sequence) == (
        "Sunn",
        "stop_sequence",
        "y in",
    )
    assert (completion.choices[0].message.content, completion.choices[0].finish_reason) == ("Sunn", "stop")
    assert await running.metric("gateway_key_tokens_total", type="output") == 60
    assert (await running.chat()).json["choices"][0]["message"]["content"] == FINAL_TEXT
    assert (await running.chat(stop="a", n=2)).status == 400


@given(
    st.lists(st.text("abc", max_size=4)),
    st.lists(st.text("abc", min_size=1, max_size=4), min_size=1, max_size=3),
)
def test_a_text_is_cut_at_the_same_place_however_it_is_divided(pieces, stops):
    *deltas, finish = StopCutter(stops).cut([*map(TextDelta, pieces), Finish("length")])
    text, kept = "".join(pieces), "".join(delta.text for delta in deltas)
    ends = [end for end in range(len(text) + 1) if text[:end].endswith(tuple(stops))]
    assert (kept + (finish.stop_sequence or ""), finish.reason) == (
        (text[: ends[0]], "stop") if ends else (text, "length")
    )


CAPS = [
    ("vllm", "max_tokens is too large: 32000. This model supports at most 8192 completion tokens."),
    ("vllm", "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
    ("vllm", "`max_tokens` must be less than or equal to `8192`, the maximum value for this model"),
    ("responses", "max_output_tokens: Input should be less than or equal to 8,192"),
    (
        "anthropic",
        "max_tokens: 32000 > 8192, which is the maximum allowed number of output tokens for claude-20241022",
    ),
    ("bedrock", "The maximum tokens you requested exceeds the model limit of 8192."),
    (
        "gemini",
        "maxOutputTokens is 32000 but the supported range is from 1 (inclusive) to 8193 (exclusive).",
    ),
]


@pytest.mark.parametrize(("name", "message"), CAPS)
@pytest.mark.parametrize(("settings", "calls"), [({}, 3), ({"max_output_tokens": 8192}, 2)])
async def test_a_maximum_is_clamped_to_the_models_cap(backend, gateway, name, message, settings, calls):
    fake = await backend(refusing(":32000", message, FAMILIES[name].handler))
    config = FAMILIES[name].config(fake.url)
    config["models"]["plain"] = dict(config["models"]["m"])
    config["models"]["m"] |= {"clamp_max_tokens": True, **settings}
    running = await gateway(config)
    for _ in range(2):
        answer = await running.post(MESSAGES, {**ASK, "max_tokens": 32000})
        assert (answer.status, answer.headers["x-gateway-max-tokens"]) == (200, "8192")
    assert len(fake.requests) == calls and b":8192" in fake.requests[-1].body
    assert (await running.post(MESSAGES, {**ASK, "model": "plain", "max_tokens": 32000})).status == 400


async def test_the_gateways_own_default_maximum_is_lowered_without_being_asked(backend, gateway):
    message = "max_tokens: 8192 > 4096, which is the maximum allowed number of output tokens"
    _, running = await serve(
        backend, gateway, "anthropic", refusing(":8192", message, FAMILIES["anthropic"].handler)
    )
    assert (await running.chat()).status == 200


async def test_a_target_that_can_generate_the_whole_maximum_goes_first(backend, gateway):
    fake = await backend(openai_server)
    targets = [(fake, {"max_output_tokens": 100}), (fake, {"priority": 1, "context_window": 9000})]
    running = await gateway(several_backends(targets))
    assert [(await running.chat(max_tokens=each)).headers["x-gateway-backend"] for each in (100, 101)] == [
        "a",
        "b",
    ]


@pytest.mark.parametrize("client", ["chat", "messages"])
async def test_a_long_call_id_is_shortened_for_openai(refused, client):
    long, message = (
        "x" * 41,
        "Invalid 'messages[1].tool_calls[0].id': string too long. Expected maximum length 40.",
    )
    fake, running = await refused(long, message, "openai")
    conversation = CONVERSATIONS[client](running, "Hi", stream=False, tools=True)
    call = {"id": long, "type": "function", "function": {"name": "f", "arguments": "{}"}}
    block = {"type": "tool_use", "id": long, "name": "f", "input": {}}
    conversation.history.append(
        {**assistant(None), "tool_calls": [call]} if client == "chat" else assistant([block])
    )
    conversation.add_results([(long, "1")])
    assert (await conversation.turn()).text == FINAL_TEXT
    called, result = fake.requests[-1].json["messages"][-2:]
    assert called["tool_calls"][0]["id"] == result["tool_call_id"] and len(result["tool_call_id"]) <= 40
