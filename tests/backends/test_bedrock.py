"""Bedrock's Converse."""

import json

import pytest

from tests.support import bedrock_backend as aws
from tests.support.bedrock_backend import CLAUDE, bedrock, response
from tests.support.openai_backend import HI
from tests.support.providers import KEY, serve

plain_and_streamed = pytest.mark.parametrize("stream", [False, True])

PNG = "iVBORw0KGgo="
SCHEMA = {"type": "object", "properties": {"z": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "", "parameters": SCHEMA}}]
PROFILE = "arn:aws:bedrock:us-east-1:123456789012:application-inference-profile/abc123"
CACHED = {"cache_control": {"type": "ephemeral"}}
POINT = {"cachePoint": {"type": "default"}}


def tool_turns(id="call_1", result="Sunny"):
    call = {"id": id, "type": "function", "function": {"name": "f", "arguments": ""}}
    return [
        {"role": "assistant", "content": "", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": id, "content": result},
    ]


@pytest.fixture
def sent(backend, gateway):
    """The body that Bedrock gets, and accepts, for a chat with these fields."""

    async def send(path="/v1/chat/completions", model=None, **fields):
        fake, served = await serve(backend, gateway, "bedrock", model=model)
        answer = await served.post(path, {"model": "m", "messages": HI, **fields})
        assert answer.status == 200, answer.body
        return fake.requests[-1].json

    return send


async def test_an_arn_is_one_segment_and_a_key_is_a_bearer_token(backend, gateway):
    fake, served = await serve(backend, gateway, "bedrock", model=PROFILE)
    assert (await served.chat()).json["model"] == PROFILE
    encoded = PROFILE.replace(":", "%3A").replace("/", "%2F")
    assert fake.requests[0].target == f"/model/{encoded}/converse"
    assert fake.requests[0].headers["authorization"] == f"Bearer {KEY}"


async def test_settings_are_carried(sent):
    body = await sent(
        messages=[
            {"role": "system", "content": "Be brief."},
            *HI,
            {"role": "assistant", "content": " "},
            *HI,
        ],
        max_tokens=9,
        temperature=1.5,
        top_p=0.5,
        top_k=4,
        stop="END",
        tools=TOOLS,
        tool_choice={"type": "function", "function": {"name": "f"}},
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}},
    )
    definition = body.pop("outputConfig")["textFormat"]["structure"]["jsonSchema"]
    assert json.loads(definition["schema"]) == SCHEMA | {"additionalProperties": False}
    assert body == {
        "system": [{"text": "Be brief."}],
        "messages": [{"role": "user", "content": [{"text": "Hi"}, {"text": "Hi"}]}],
        "inferenceConfig": {"maxTokens": 9, "temperature": 1, "topP": 0.5, "stopSequences": ["END"]},
        "toolConfig": {
            "tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": SCHEMA}}}],
            "toolChoice": {"tool": {"name": "f"}},
        },
        "additionalModelRequestFields": {"top_k": 4},
        "additionalModelResponseFieldPaths": ["/stop_sequence"],
    }


@pytest.mark.parametrize(
    ("model", "in_turns", "in_tools"),
    [
        (CLAUDE, 1, 1),
        (PROFILE, 1, 1),
        ("eu.amazon.nova-pro-v1:0", 1, 0),
        ("meta.llama3-3-70b-instruct-v1:0", 0, 0),
    ],
)
async def test_cache_marks_and_thinking_go_to_the_vendors_that_take_them(sent, model, in_turns, in_tools):
    thinking = {"type": "enabled", "budget_tokens": 2000}
    body = await sent(
        "/v1/messages",
        model,
        max_tokens=4000,
        thinking=thinking,
        system=[{"type": "text", "text": "Be brief.", "cache_control": {"type": "ephemeral", "ttl": "1h"}}],
        tools=[{"name": "f", "input_schema": SCHEMA, **CACHED}],
        messages=[{"role": "user", "content": [{"type": "text", "text": "Hi", **CACHED}]}],
    )
    assert body["system"][1:] == [{"cachePoint": {"type": "default", "ttl": "1h"}}] * in_turns
    assert body["messages"][0]["content"][1:] == [POINT] * in_turns
    assert body["toolConfig"]["tools"][1:] == [POINT] * in_tools
    assert body.get("additionalModelRequestFields") == ({"thinking": thinking} if in_tools else None)


async def test_images_and_documents_also_inside_a_result(sent):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    source = {"type": "base64", "media_type": "application/pdf", "data": "JVBERg=="}
    document = {"type": "document", "source": source, "title": "Q3  report.pdf"}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [image], "is_error": True}
    messages = [
        {"role": "user", "content": [document, document, {"type": "text", "text": "Compare"}]},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
        {"role": "user", "content": [result]},
    ]
    body = await sent(
        "/v1/messages", max_tokens=9, messages=messages, tools=[{"name": "f", "input_schema": SCHEMA}]
    )
    first, _, last = (message["content"] for message in body["messages"])
    assert first[0] == {
        "document": {"format": "pdf", "name": "Q3 report pdf", "source": {"bytes": "JVBERg=="}}
    }
    written = {"image": {"format": "png", "source": {"bytes": PNG}}}
    assert last == [{"toolResult": {"toolUseId": "a", "content": [written], "status": "error"}}]


async def test_a_document_alone_gets_the_text_that_converse_demands(sent):
    file = {"type": "file", "file": {"filename": "a", "file_data": "data:application/pdf;base64,JVBERg=="}}
    body = await sent(messages=[{"role": "user", "content": [file]}])
    assert [[*block] for block in body["messages"][0]["content"]] == [["text"], ["document"]]


LLAMA = "us.meta.llama4-maverick-17b-instruct-v1:0"
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
FAILED_LOOP = {
    "max_tokens": 9,
    "tools": [{"name": "f", "input_schema": SCHEMA}],
    "messages": [
        *HI,
        {"role": "assistant", "content": "Looking."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]},
        {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": "a", "content": [IMAGE], "is_error": True}],
        },
        {"role": "user", "content": "Reminder"},
    ],
}


async def test_other_vendors_get_results_without_a_status_or_images(sent):
    assert (await sent("/v1/messages", LLAMA, **FAILED_LOOP))["messages"][-1]["content"] == [
        {
            "toolResult": {
                "toolUseId": "a",
                "content": [{"text": "Error:"}, {"text": "The result's images follow."}],
            }
        },
        {"image": {"format": "png", "source": {"bytes": PNG}}},
        {"text": "Reminder"},
    ]


async def test_turns_are_split_for_a_model_that_refuses_text_beside_tool_blocks(backend, gateway):
    def kinds(body):
        return [[kind for block in turn["content"] for kind in block] for turn in body["messages"]]

    def handler(exchange):
        for kind, words in (("toolUse", "tool use"), ("toolResult", "tool result")):
            if any(kind in turn and "text" in turn for turn in kinds(exchange.json)):
                refusal = f"Conversation blocks and {words} blocks cannot be provided in the same turn."
                return aws.fails(400, "ValidationException", refusal)(exchange)
        return bedrock()(exchange)

    fake, served = await serve(backend, gateway, "bedrock", handler, LLAMA)
    for _ in range(2):
        assert (await served.post("/v1/messages", {"model": "m", **FAILED_LOOP})).status == 200
    _, _, accepted, later = (request.json for request in fake.requests)
    assert kinds(accepted) == [*[["text"]] * 3, ["toolUse"], ["toolResult"], ["text"], ["image", "text"]]
    assert accepted["messages"][1]["content"] == [{"text": "Looking."}] and later == accepted


async def test_a_conversation_may_open_with_the_assistants_greeting(sent):
    body = await sent(messages=[{"role": "assistant", "content": "How can I help?"}, *HI])
    assert [turn["content"] for turn in body["messages"][1:]] == [
        [{"text": "How can I help?"}],
        [{"text": "Hi"}],
    ]


async def test_odd_and_repeated_ids_and_empty_results_are_made_acceptable(sent):
    odd = "call/" + "x" * 80
    body = await sent(
        tools=TOOLS, messages=[*HI, *tool_turns(odd, ""), *tool_turns(odd), *tool_turns("f.a:0")]
    )
    assert body["messages"][-1]["content"][0]["toolResult"]["toolUseId"] == "f.a:0"


@pytest.mark.parametrize("fields", [{}, {"tools": TOOLS, "tool_choice": "none"}])
async def test_where_no_tool_may_be_called_earlier_calls_are_told_as_text(sent, fields):
    body = await sent(messages=[*HI, *tool_turns()], **fields)
    assert "toolConfig" not in body
    assert body["messages"][2]["content"] == [{"text": "[Result of tool call call_1]"}, {"text": "Sunny"}]


@pytest.mark.parametrize(
    "fields",
    [
        {"tool_choice": "required", "reasoning_effort": "low"},
        {"messages": [*HI, *tool_turns()], "thinking": {"type": "enabled", "budget_tokens": 2000}},
    ],
)
async def test_claude_is_not_asked_to_think_where_it_would_refuse(sent, fields):
    assert "additionalModelRequestFields" not in await sent(tools=TOOLS, **fields)


async def test_a_claude_without_adaptive_thinking_gets_a_budget_from_then_on(backend, gateway):
    def handler(exchange):
        refusal = aws.fails(400, "ValidationException", "This model does not support the effort parameter.")
        return (refusal if "outputConfig" in exchange.json else bedrock())(exchange)

    fake, served = await serve(backend, gateway, "bedrock", handler)
    assert [(await served.chat(reasoning_effort="low", temperature=0)).status for _ in range(2)] == [200, 200]
    refused, second, third = (request.json for request in fake.requests)
    assert refused["outputConfig"] == {"effort": "low"} and second == third
    assert second["additionalModelRequestFields"] == {"thinking": {"type": "enabled", "budget_tokens": 2048}}
    assert second["inferenceConfig"] == {"maxTokens": 8192 + 2048}


def image(url):
    return {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        (image("http://127.0.0.1:9/a.png"), "messages"),
        (image(f"data:image/tiff;base64,{PNG}"), "messages"),
        ({"response_format": {"type": "json_object"}}, "response_format"),
        ({"n": 2}, "n"),
    ],
)
async def test_what_cannot_be_carried_is_refused(backend, gateway, fields, param):
    fake, served = await serve(backend, gateway, "bedrock")
    answer = await served.chat(**fields)
    assert (answer.status, answer.error["code"], answer.error["param"]) == (400, "unsupported", param)
    assert not fake.requests


async def message(served, stream, messages=HI):
    request = {"model": "m", "max_tokens": 9, "messages": messages}
    if not stream:
        return await served.anthropic().messages.create(**request)
    async with served.anthropic().messages.stream(**request) as events:
        return await events.get_final_message()


@plain_and_streamed
@pytest.mark.parametrize("model", [CLAUDE, "deepseek.r1-v1:0"])
async def test_reasoning_goes_back_unchanged(backend, gateway, model, stream):
    blocks = [aws.REASONING, {"reasoningContent": {"redactedContent": "aGlkZGVu"}}, {"text": "Hello"}]
    fake, served = await serve(backend, gateway, "bedrock", bedrock(response(blocks)), model)
    first = await message(served, stream)
    await message(served, stream, [*HI, {"role": "assistant", "content": first.content}, *HI])
    assert fake.requests[-1].json["messages"][1]["content"] == blocks
    assert (first.usage.input_tokens, first.usage.cache_creation_input_tokens) == (10, 5)


@plain_and_streamed
@pytest.mark.parametrize(
    ("stop", "sequence", "expected"),
    [
        ("max_tokens", None, "max_tokens"),
        ("guardrail_intervened", None, "refusal"),
        ("stop_sequence", "END", "stop_sequence"),
    ],
)
async def test_stop_reasons(backend, gateway, stop, sequence, expected, stream):
    whole = response([{"text": "Hello"}], stop, additionalModelResponseFields={"stop_sequence": sequence})
    answer = await message((await serve(backend, gateway, "bedrock", bedrock(whole)))[1], stream)
    assert (answer.stop_reason, answer.stop_sequence) == (expected, sequence)


async def test_interleaved_calls_and_one_without_arguments(backend, gateway):
    def start(block):
        return aws.event(
            "contentBlockStart",
            contentBlockIndex=block,
            start={"toolUse": {"toolUseId": f"t{block}", "name": "f"}},
        )

    def piece(block, text):
        return aws.event("contentBlockDelta", contentBlockIndex=block, delta={"toolUse": {"input": text}})

    opening, *ending = aws.events(response([], "tool_use"))
    pieces = [piece(1, '{"a"'), piece(2, '{"b"'), piece(1, ":1}"), piece(2, ":2}")]
    stops = [aws.event("contentBlockStop", contentBlockIndex=block) for block in (1, 2, 3)]
    stream = [opening, *map(start, (1, 2, 3)), *pieces, *stops, *ending]
    _, served = await serve(backend, gateway, "bedrock", lambda e: e.stream(stream, aws.EVENT_STREAM))
    async with served.openai().chat.completions.stream(model="m", messages=HI) as events:
        calls = (await events.get_final_completion()).choices[0].message.tool_calls
    assert [call.function.arguments for call in calls] == ['{"a":1}', '{"b":2}', "{}"]


async def test_an_answer_may_lack_output_but_not_everything(backend, gateway):
    fake, served = await serve(
        backend, gateway, "bedrock", {"stopReason": "content_filtered", "usage": aws.USAGE}
    )
    assert (await served.chat()).json["choices"][0]["finish_reason"] == "content_filter"
    fake.handler = {"Output": {"__type": "UnknownOperationException"}}
    assert (await served.chat()).error["code"] == "bad_backend_response"


@pytest.mark.parametrize(
    ("failure", "status", "code"),
    [
        ((403, "UnrecognizedClientException", "No"), 502, "backend_auth_failed"),
        ((403, "ExpiredTokenException", "No"), 502, "backend_auth_failed"),
        (
            (403, "AccessDeniedException", "Please make sure your API Key is valid."),
            502,
            "backend_auth_failed",
        ),
        ((403, "AccessDeniedException", "You don't have access to the model"), 403, "AccessDeniedException"),
        (
            (400, "ValidationException", "Input is too long for requested model."),
            400,
            "context_length_exceeded",
        ),
    ],
)
async def test_errors(backend, gateway, failure, status, code):
    answer = await (await serve(backend, gateway, "bedrock", aws.fails(*failure)))[1].chat()
    assert (answer.status, answer.error["code"]) == (status, code)


async def test_the_request_id_is_passed_on(backend, gateway):
    _, served = await serve(backend, gateway, "bedrock", aws.fails(400, "ValidationException", "No"))
    assert (await served.chat()).headers["x-gateway-backend-request-id"] == "aws-1"


@pytest.mark.parametrize(
    ("name", "fields", "status"),
    [
        ("validationException", {}, 400),
        ("serviceUnavailableException", {}, 503),
        ("modelStreamErrorException", {"originalStatusCode": 529}, 529),
    ],
)
async def test_an_exception_before_any_content_is_a_status(backend, gateway, name, fields, status):
    stream = [aws.event("messageStart", role="assistant"), aws.exception(name, "No", **fields)]
    _, served = await serve(backend, gateway, "bedrock", lambda e: e.stream(stream, aws.EVENT_STREAM))
    answer = await served.chat(stream=True)
    assert (answer.status, answer.error["message"]) == (status, "No")


async def test_what_is_generated_from_is_counted_on_the_model_behind_the_profile(backend, gateway):
    fake, served = await serve(backend, gateway, "bedrock")
    request = {"model": "m", "messages": [{"role": "system", "content": "Be brief."}, *HI], "tools": TOOLS}
    await served.post("/v1/chat/completions", request)
    answer = await served.post("/tokenize", request)
    generated, counted = fake.requests
    assert counted.path == "/model/anthropic.claude-sonnet-4-5-20250929-v1%3A0/count-tokens"
    assert generated.json == counted.json["input"]["converse"] | {"inferenceConfig": {"maxTokens": 8192}}
    assert (answer.json["count"], answer.headers["x-gateway-token-source"]) == (40, "provider")


async def test_a_model_that_bedrock_cannot_count_for_gets_a_labelled_estimate(backend, gateway):
    refusal = aws.fails(400, "ValidationException", "The provided model doesn't support counting tokens.")
    _, served = await serve(backend, gateway, "bedrock", refusal)
    request = {"model": "m", "messages": HI}
    assert (await served.post("/tokenize", request)).error["code"] == "unsupported"
    assert (await served.post("/v1/messages/count_tokens", request)).headers[
        "x-gateway-token-source"
    ] == "estimate"
