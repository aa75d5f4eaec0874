"""Gemini, on AI Studio and on Vertex AI."""

import json

import pytest

from gateway.backends.registry import create_backend
from gateway.config.schema import PlainSettings, VertexSettings
from gateway.wire.client import create_client
from tests.support import gemini_backend as google
from tests.support.gemini_backend import NOT_SIGNED, SIGNATURE, gemini, response
from tests.support.openai_backend import HI
from tests.support.providers import KEY, serve

both_hosts = pytest.mark.parametrize("host", ["gemini", "vertex"])
plain_and_streamed = pytest.mark.parametrize("stream", [False, True])

PNG = "iVBORw0KGgo="
SCHEMA = {
    "type": "object",
    "properties": {"z": {"$ref": "#/$defs/a"}},
    "$defs": {"a": {"type": ["string", "null"]}},
}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "Does it", "parameters": SCHEMA}}]
VERTEX_MODELS = "/v1/projects/acme/locations/us-central1/publishers/google/models"


def call(id, name="f", arguments="{}"):
    return {"id": id, "type": "function", "function": {"name": name, "arguments": arguments}}


@pytest.fixture
def sent(backend, gateway):
    """The body that Gemini gets, and accepts, for a chat with these fields."""

    async def send(path="/v1/chat/completions", **fields):
        fake, served = await serve(backend, gateway, "gemini")
        answer = await served.post(path, {"model": "m", "messages": HI, **fields})
        assert answer.status == 200, answer.body
        return fake.requests[-1].json

    return send


@pytest.mark.parametrize(
    ("host", "models", "header", "value"),
    [
        ("gemini", "/v1beta/models", "x-goog-api-key", KEY),
        ("vertex", VERTEX_MODELS, "authorization", f"Bearer {KEY}"),
    ],
)
async def test_paths_and_keys(backend, gateway, host, models, header, value):
    fake, served = await serve(backend, gateway, host, model="a/../b:c?d")
    await served.chat()
    await served.chat(stream=True)
    model = f"{models}/a%2F..%2Fb%3Ac%3Fd"
    targets = [f"{model}:generateContent", f"{model}:streamGenerateContent?alt=sse"]
    assert [request.target for request in fake.requests] == targets
    assert fake.requests[0].headers[header] == value


@pytest.mark.parametrize(
    ("region", "host"),
    [("global", "aiplatform"), ("eu", "aiplatform.eu.rep"), ("us-east5", "us-east5-aiplatform")],
)
def test_the_host_of_a_vertex_region(region, host):
    settings = VertexSettings(type="vertex", project="acme", region=region, api_key=KEY)
    assert create_backend("b", settings, None).client.server.host == f"{host}.googleapis.com"


async def test_settings_are_carried(sent):
    body = await sent(
        messages=[{"role": "developer", "content": "Be brief."}, *HI, *HI],
        max_tokens=9,
        temperature=0,
        top_p=0.5,
        top_k=4,
        seed=1,
        stop="END",
        presence_penalty=0.5,
        frequency_penalty=0,
        tools=TOOLS,
        response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}},
    )
    assert body == {
        "systemInstruction": {"parts": [{"text": "Be brief."}]},
        "contents": [{"role": "user", "parts": [{"text": "Hi"}, {"text": "Hi"}]}],
        "tools": [
            {
                "functionDeclarations": [
                    {"name": "f", "description": "Does it", "parametersJsonSchema": SCHEMA}
                ]
            }
        ],
        "generationConfig": {
            "maxOutputTokens": 9,
            "temperature": 0,
            "topP": 0.5,
            "topK": 4,
            "seed": 1,
            "stopSequences": ["END"],
            "presencePenalty": 0.5,
            "responseMimeType": "application/json",
            "responseJsonSchema": SCHEMA,
        },
    }


@pytest.mark.parametrize(
    ("choice", "config"),
    [
        ("none", {"mode": "NONE"}),
        ("required", {"mode": "ANY"}),
        ({"type": "function", "function": {"name": "f"}}, {"mode": "ANY", "allowedFunctionNames": ["f"]}),
    ],
)
async def test_tool_choice(sent, choice, config):
    assert (await sent(tools=TOOLS, tool_choice=choice))["toolConfig"] == {"functionCallingConfig": config}


@pytest.mark.parametrize(
    ("fields", "budget"),
    [
        ({"reasoning_effort": "none"}, 0),
        ({"reasoning_effort": "low"}, 1024),
        ({"thinking": {"type": "adaptive"}}, -1),
        ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, 2000),
        ({"thinking": {"type": "enabled", "budget_tokens": 31999}}, 24576),
    ],
)
async def test_thinking_becomes_a_budget(sent, fields, budget):
    shown = {"includeThoughts": True} if budget else {}
    assert (await sent(**fields))["generationConfig"]["thinkingConfig"] == {"thinkingBudget": budget, **shown}


async def test_images_and_documents_are_passed_and_never_fetched(sent, backend):
    elsewhere = await backend()
    content = [
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG}"}},
        {"type": "image_url", "image_url": {"url": f"{elsewhere.url}/cat.WEBP?size=2"}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERg=="}},
    ]
    assert (await sent(messages=[{"role": "user", "content": content}]))["contents"][0]["parts"] == [
        {"inlineData": {"mimeType": "image/png", "data": PNG}},
        {"fileData": {"mimeType": "image/webp", "fileUri": f"{elsewhere.url}/cat.WEBP?size=2"}},
        {"inlineData": {"mimeType": "application/pdf", "data": "JVBERg=="}},
    ]
    assert not elsewhere.lookups


async def test_another_models_history_is_made_acceptable(sent):
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}}
    thinking = {"type": "thinking", "thinking": "Hmm", "signature": "by-claude"}
    calls = [{"type": "tool_use", "id": name, "name": f"get_{name}", "input": {}} for name in "ab"]
    results = [
        {"type": "tool_result", "tool_use_id": "b", "content": "No", "is_error": True},
        {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "See"}, image]},
    ]
    messages = [
        *HI,
        {"role": "assistant", "content": [thinking, *calls]},
        {"role": "user", "content": [*results, {"type": "text", "text": "Reminder"}]},
    ]
    _, model, user, after = (await sent("/v1/messages", messages=messages, max_tokens=9))["contents"]
    assert model["parts"] == [
        {"functionCall": {"id": "a", "name": "get_a", "args": {}}, "thoughtSignature": NOT_SIGNED},
        {"functionCall": {"id": "b", "name": "get_b", "args": {}}},
    ]
    assert user["parts"] == [
        {"functionResponse": {"id": "a", "name": "get_a", "response": {"output": "See"}}},
        {"functionResponse": {"id": "b", "name": "get_b", "response": {"error": "No"}}},
    ]
    inline = {"inlineData": {"mimeType": "image/png", "data": PNG}}
    assert after == {"role": "user", "parts": [inline, {"text": "Reminder"}]}


@plain_and_streamed
@pytest.mark.parametrize("signed", [0, 1], ids=["thought", "text"])
async def test_a_signature_goes_back_on_the_part_that_it_came_on(backend, gateway, signed, stream):
    parts = [{"text": "Hmm", "thought": True}, {"text": "Hello"}]
    parts[signed]["thoughtSignature"] = SIGNATURE
    fake, served = await serve(backend, gateway, "gemini", gemini(response(parts)))
    messages = served.anthropic().messages
    request = {"model": "m", "max_tokens": 9, "thinking": {"type": "adaptive"}}
    if stream:
        async with messages.stream(messages=HI, **request) as events:
            first = await events.get_final_message()
    else:
        first = await messages.create(messages=HI, **request)
    await messages.create(messages=[*HI, {"role": "assistant", "content": first.content}, *HI], **request)
    assert first.content[-1].text == "Hello"
    assert fake.requests[-1].json["contents"][1]["parts"] == parts[signed:]


async def test_a_result_without_its_call_is_refused(backend, gateway):
    fake, served = await serve(backend, gateway, "gemini")
    answer = await served.chat(messages=[*HI, {"role": "tool", "tool_call_id": "x", "content": "1"}])
    assert (answer.status, answer.error["param"]) == (400, "messages")
    assert "answers no earlier" in answer.error["message"]
    assert not fake.requests


async def test_a_strict_tool_has_its_calls_validated(sent):
    tools = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}]
    assert (await sent(tools=tools))["toolConfig"] == {"functionCallingConfig": {"mode": "VALIDATED"}}


@pytest.mark.parametrize("name", ["gemini", "bedrock", "anthropic"])
async def test_a_demand_for_a_call_without_tools_is_not_ignored(backend, gateway, name):
    answer = await (await serve(backend, gateway, name))[1].chat(tool_choice="required")
    assert (answer.status, answer.error["param"]) == (400, "tool_choice")


async def final(served, stream):
    """The finish reason and usage."""
    if not stream:
        answer = (await served.chat()).json
        return answer["choices"][0]["finish_reason"], answer["usage"]
    *_, last, usage, done = (await served.chat(stream=True, stream_options={"include_usage": True})).events
    assert done == "[DONE]"
    return last["choices"][0]["finish_reason"], usage["usage"]


@plain_and_streamed
async def test_thoughts_count_as_completion_tokens(backend, gateway, stream):
    counts = {"promptTokenCount": 20, "candidatesTokenCount": 198, "thoughtsTokenCount": 405}
    _, served = await serve(backend, gateway, "gemini", gemini(response([{"text": "Hi"}], usage=counts)))
    _, usage = await final(served, stream)
    assert (usage["prompt_tokens"], usage["completion_tokens"], usage["total_tokens"]) == (20, 603, 623)
    assert usage["completion_tokens_details"]["reasoning_tokens"] == 405


@plain_and_streamed
@pytest.mark.parametrize(
    ("whole", "finish"),
    [
        ({"candidates": [{"finishReason": "MAX_TOKENS"}]}, "length"),
        ({"candidates": [{"finishReason": "SAFETY", "content": {"role": "model"}}]}, "content_filter"),
        ({"candidates": [{"finishReason": "ADDED_LATER"}]}, "length"),
        ({"promptFeedback": {"blockReason": "PROHIBITED_CONTENT"}}, "content_filter"),
    ],
)
async def test_answers_without_content(backend, gateway, whole, finish, stream):
    counts = {"usageMetadata": {"promptTokenCount": 7}}

    def handler(exchange):  # In the stream, usage follows the finish reason.
        return (
            exchange.stream(map(google.event, [whole, counts])) if stream else exchange.reply(whole | counts)
        )

    reason, usage = await final((await serve(backend, gateway, "gemini", handler))[1], stream)
    assert (reason, usage["prompt_tokens"], usage["completion_tokens"]) == (finish, 7, 0)


@pytest.mark.parametrize(
    ("whole", "code"),
    [
        ({}, "bad_backend_response"),
        ({"candidates": "none"}, "bad_backend_response"),
        (response([{"inlineData": {"mimeType": "image/png", "data": PNG}}]), "unsupported"),
    ],
)
async def test_an_answer_that_cannot_be_passed_on_is_an_error(backend, gateway, whole, code):
    _, served = await serve(backend, gateway, "gemini", gemini(whole))
    assert (await served.chat()).error["code"] == code


OVERFLOW = "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."
OLD_OVERFLOW = (
    "Unable to submit request because the input token count is 40000 but model only supports up to 32768."
)


@pytest.mark.parametrize(
    ("error", "status", "code"),
    [
        (
            google.error(400, "INVALID_ARGUMENT", "Bad key", {"reason": "API_KEY_INVALID"}),
            502,
            "backend_auth_failed",
        ),
        (google.error(400, "INVALID_ARGUMENT", OVERFLOW), 400, "context_length_exceeded"),
        (google.error(400, "INVALID_ARGUMENT", OLD_OVERFLOW), 400, "context_length_exceeded"),
        (google.error(403, "PERMISSION_DENIED", f"Consumer {KEY} is suspended"), 403, "PERMISSION_DENIED"),
    ],
)
async def test_errors(backend, gateway, error, status, code):
    _, served = await serve(backend, gateway, "gemini", lambda e: e.reply([error], error["error"]["code"]))
    answer = await served.chat()
    assert (answer.status, answer.error["code"]) == (status, code) and KEY.encode() not in answer.body


@both_hosts
async def test_a_retry_delay_in_the_body_becomes_retry_after(backend, gateway, host):
    error = google.error(429, "RESOURCE_EXHAUSTED", "Quota", {"retryDelay": "34s"})
    fake, served = await serve(backend, gateway, host, lambda exchange: exchange.reply(error, 429))
    answer = await served.chat()
    assert (answer.status, answer.headers["retry-after"], len(fake.requests)) == (429, "34", 1)


async def test_bare_json_at_the_end_of_a_stream_is_its_error(backend, gateway):
    error = json.dumps(google.error(503, "UNAVAILABLE", "Overloaded"), indent=2) + "\n"
    stream = [google.event(response([{"text": "Hel"}], None)), error]
    _, served = await serve(backend, gateway, "gemini", lambda exchange: exchange.stream(stream))
    assert (await served.chat(stream=True)).events[-1]["error"]["message"] == "Overloaded"


@both_hosts
async def test_what_is_generated_from_is_what_is_counted(backend, gateway, host):
    fake, served = await serve(backend, gateway, host)
    request = {"model": "m", "messages": [{"role": "system", "content": "Be brief."}, *HI], "tools": TOOLS}
    await served.post("/v1/chat/completions", request)
    answer = await served.post("/tokenize", request)
    generated, counted = (request.json for request in fake.requests)
    wrapped = {"generateContentRequest": generated | {"model": "models/gemini-3-pro"}}
    assert counted == (wrapped if host == "gemini" else generated)
    assert (answer.json["count"], answer.json["tokens"]) == (40, None)
    assert answer.headers["x-gateway-token-source"] == "provider"


async def test_models_and_their_windows(backend, cleanup):
    def page(exchange):
        if exchange.target.endswith("pageToken=a%2Bb"):
            return exchange.reply({"models": [{"name": "models/two"}]})
        return exchange.reply({"models": [one], "nextPageToken": "a+b"})

    one = {"name": "models/one", "inputTokenLimit": 1000}
    fake, http = await backend(routes={"/v1beta/models": page, "/v1beta/models/one": one}), create_client()
    cleanup.push_async_callback(http.close)
    adapter = create_backend("b", PlainSettings(type="gemini", url=f"{fake.url}/v1beta/"), http)
    assert [(model.id, model.context_window) for model in await adapter.models()] == [
        ("one", 1000),
        ("two", None),
    ]
    assert await adapter.context_window("models/one") == 1000
    assert await adapter.model("three") is None
