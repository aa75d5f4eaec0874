import openai
import pytest
from hypothesis import given
from openai.lib.streaming.chat import ChatCompletionStreamState

from gateway.core.chat import Reasoning, Signature, Text, ToolCall, ToolResult
from gateway.core.errors import GatewayError, context_length_exceeded
from gateway.core.events import (
    Finish,
    ReasoningDelta,
    ReasoningSignature,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)
from gateway.core.usage import Usage
from gateway.protocols import buffers
from gateway.protocols.answers import answer_from
from gateway.protocols.openai.client import OpenAIChatClient
from gateway.protocols.request import Api
from tests.support import openai_schema
from tests.support.openai_backend import HI
from tests.support.openai_translation import (
    START,
    USAGE,
    events_in,
    parsed,
    plays,
    request_of,
    streams,
    written,
)

CLIENT = OpenAIChatClient()
CLAUDE, HIDDEN, GEMINI = (
    Signature("anthropic", "a+/="),
    Signature("anthropic", "xyz"),
    Signature("gemini", "g+/="),
)
EVENTS = [
    START,
    ReasoningDelta("Two "),
    ReasoningDelta("cities."),
    ReasoningSignature(CLAUDE),
    ReasoningSignature(HIDDEN, redacted=True),
    TextDelta("Looking."),
    ToolCallStart(0, "a", "weather", GEMINI),
    ToolCallStart(1, "b", "weather"),
    ToolCallDelta(1, '{"city":'),
    ToolCallDelta(0, '{"city":'),
    ToolCallDelta(0, '"Oslo"}'),
    ToolCallDelta(1, '"Rome"}'),
    Finish("tool_calls", usage=USAGE),
]
CALLS = [ToolCall("a", "weather", '{"city":"Oslo"}', GEMINI), ToolCall("b", "weather", '{"city":"Rome"}')]


@pytest.fixture
def sdk(backend, cleanup):
    async def start(events, chats=None):
        server = await backend(plays(Api.CHAT, CLIENT, events, chats))
        return await cleanup.enter_async_context(openai.AsyncOpenAI(base_url=server.url, api_key="none"))

    return start


async def ask(client, stream, messages=HI):
    if not stream:
        return await client.chat.completions.create(model="m", messages=messages)
    options = {"include_usage": True}
    async with client.chat.completions.stream(model="m", messages=messages, stream_options=options) as chunks:
        return await chunks.get_final_completion()


def answer_to(events, **fields):
    return written(request_of(Api.CHAT, CLIENT, {"messages": HI, **fields}), events)


@pytest.mark.parametrize("stream", [False, True])
async def test_the_sdk_reads_everything_and_its_echo_restores_every_signature(sdk, stream):
    chats = []
    client = await sdk(EVENTS, chats)
    completion = await ask(client, stream)
    message, usage = completion.choices[0].message, completion.usage
    assert (completion.model, completion.choices[0].finish_reason) == ("served-model", "tool_calls")
    assert (message.content, message.reasoning, message.reasoning_content) == (
        "Looking.",
        *["Two cities."] * 2,
    )
    assert (usage.prompt_tokens, usage.completion_tokens, usage.total_tokens) == (20, 603, 623)
    assert usage.prompt_tokens_details.to_dict() == {"cached_tokens": 8, "cache_write_tokens": 4}
    assert usage.completion_tokens_details.reasoning_tokens == 405

    results = [{"role": "tool", "tool_call_id": call.id, "content": "Rain"} for call in message.tool_calls]
    await ask(client, stream, [*HI, message, *results])
    _, said, answered = chats[1].messages
    thoughts = [Reasoning("Two cities.", CLAUDE), Reasoning("", HIDDEN, redacted=True)]
    assert said.parts == [*thoughts, Text("Looking."), *CALLS]
    assert answered.parts == [ToolResult("a", [Text("Rain")]), ToolResult("b", [Text("Rain")])]


@pytest.mark.parametrize("stream", [False, True])
async def test_thinking_between_calls_comes_back_in_its_place(sdk, stream):
    events, chats = [START], []
    for index, id in enumerate("ab"):
        events += [
            ReasoningDelta(id),
            ReasoningSignature(CLAUDE),
            ToolCallStart(index, id, "f"),
            ToolCallDelta(index, "{}"),
        ]
    events.append(Finish("tool_calls", usage=USAGE))
    client = await sdk(events, chats)
    message = (await ask(client, stream)).choices[0].message
    await ask(client, stream, [*HI, message])
    assert chats[1].messages[1].parts == answer_from(events).parts


async def test_a_calls_signature_survives_a_client_that_echoes_only_standard_fields(sdk):
    message = (await ask(await sdk(EVENTS), stream=False)).choices[0].message
    calls = [call.model_dump(include={"id", "type", "function"}) for call in message.tool_calls]
    chat = CLIENT.read_request(parsed({"messages": [{"role": "assistant", "tool_calls": calls}]}))
    assert chat.messages[0].parts == CALLS


@given(streams(signed=True))
def test_any_answer_is_valid_and_echoes_back_as_it_was(events):
    *chunks, done = events_in(answer_to(events, stream=True))
    state = ChatCompletionStreamState()
    for chunk in chunks:
        state.handle_chunk(openai_schema.chunk(chunk))
    [plain] = events_in(b"data: " + answer_to(events))
    assert done == "[DONE]"
    for completion in (state.get_final_completion(), openai_schema.completion(plain)):
        chat = CLIENT.read_request(parsed({"messages": [completion.choices[0].message.to_dict()]}))
        assert chat.messages[0].parts == answer_from(events).parts


def test_usage_is_streamed_only_on_request_in_a_last_chunk_of_its_own():
    assert b"usage" not in answer_to(EVENTS, stream=True)
    *_, finishing, last, _ = events_in(answer_to(EVENTS, stream=True, stream_options={"include_usage": True}))
    assert finishing["choices"][0]["finish_reason"] == "tool_calls"
    assert (last["choices"], openai_schema.chunk(last).usage.total_tokens) == ([], 623)


def test_unknown_usage_is_not_told_as_zero():
    assert b"usage" not in answer_to([START, Finish("stop")])
    assert b"details" not in answer_to([START, Finish("stop", usage=Usage(3, 4))])


async def test_the_sdk_raises_an_error_in_the_stream(sdk):
    client = await sdk([START, TextDelta("A"), context_length_exceeded(9, 8)])
    with pytest.raises(openai.APIError) as caught:
        await ask(client, stream=True)
    assert caught.value.code == "context_length_exceeded"


def test_reasoning_is_kept_only_up_to_a_bound(monkeypatch):
    monkeypatch.setattr(buffers, "MAX_BUFFERED", 100)
    with pytest.raises(GatewayError, match="larger than"):
        answer_to([START, *[ReasoningDelta("ten bytes.")] * 11], stream=True)
