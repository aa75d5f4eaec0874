import json
import re

import openai
import pytest
from hypothesis import given
from openai.lib.streaming.responses import ResponseStreamState

from gateway.core.chat import Signature
from gateway.core.errors import GatewayError, backend_timeout, context_length_exceeded
from gateway.core.events import (
    Finish,
    ReasoningDelta,
    ReasoningSignature,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)
from gateway.protocols import buffers
from gateway.protocols.answers import answer_from
from gateway.protocols.openai.translator import OpenAIChatTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.protocols.responses.client import ResponsesClient
from tests.support import openai_backend, openai_schema
from tests.support.openai_translation import (
    CUTS,
    SCHEMA,
    START,
    USAGE,
    chat_stream,
    events_in,
    fed,
    parsed,
    plays,
    request_of,
    streams,
    written,
)

CLIENT = ResponsesClient()
HI = [{"role": "user", "content": "Hi"}]
TOOLS = [
    {"type": "custom", "name": "patch"},
    {
        "type": "namespace",
        "name": "maps",
        "description": "",
        "tools": [{"type": "function", "name": "find", "parameters": SCHEMA}],
    },
    {"type": "tool_search", "execution": "client"},
]
EVENTS = [
    START,
    ReasoningDelta("Hm."),
    ReasoningSignature(Signature("anthropic", "a+/=")),
    TextDelta("Look"),
    TextDelta("ing."),
    ToolCallStart(0, "a", "maps__find", Signature("gemini", "g+/=")),
    ToolCallStart(1, "b", "patch"),
    ToolCallDelta(1, '{"input":"+ a\\'),
    ToolCallDelta(0, '{"city":'),
    ToolCallDelta(1, 'n"}'),
    ToolCallDelta(0, '"Oslo"}'),
    ToolCallStart(2, "c", "tool_search"),
    ToolCallDelta(2, '{"query":"time"}'),
    Finish("tool_calls", usage=USAGE),
]


@pytest.fixture
def sdk(backend, cleanup):
    async def start(events, chats=None):
        server = await backend(plays(Api.RESPONSES, CLIENT, events, chats))
        return await cleanup.enter_async_context(openai.AsyncOpenAI(base_url=server.url, api_key="none"))

    return start


async def ask(client, stream, input=HI):
    if not stream:
        return await client.responses.create(model="m", input=input, tools=TOOLS)
    async with client.responses.stream(model="m", input=input, tools=TOOLS) as events:
        return await events.get_final_response()


def request(stream):
    return request_of(Api.RESPONSES, CLIENT, {"input": "Hi", "tools": TOOLS, "stream": stream})


def streamed(events):
    return events_in(written(request(True), events))


def both(events):
    """The final response, plain and streamed, each checked against the SDK's models."""
    plain = openai_schema.response(json.loads(written(request(False), events)))
    return plain, rebuilt(streamed(events))


def rebuilt(events):
    """Checks the order of a stream, and that its pieces add up to its final response."""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    state = ResponseStreamState(input_tools=openai.omit, text_format=openai.omit)
    for event in events:
        state.handle_event(openai_schema.response_event(event))
    final = events[-1]["response"]
    for index, item in enumerate(final["output"]):
        added, *between, done = [event for event in events if event.get("output_index") == index]
        assert (added["type"], done["type"]) == ("response.output_item.added", "response.output_item.done")
        assert done["item"] == item
        assert all(event["item_id"] == item["id"] for event in between)
        parts = item.get("content") or item.get("summary") or []
        whole = "".join(part["text"] for part in parts) or item.get("input") or item.get("arguments") or ""
        assert (
            "".join(event.get("delta", "") for event in between) == whole
            or item["type"] == "tool_search_call"
        )
    return openai_schema.response(final)


def echoed(response):
    items = [item.to_dict() for item in response.output]
    openai_schema.check_responses_request({"input": items})
    _, *said = CLIENT.read_request(parsed({"input": [*HI, *items], "tools": TOOLS})).messages
    return [part for message in said for part in message.parts]


@pytest.mark.parametrize("stream", [False, True])
async def test_the_sdk_gets_each_kind_of_call_and_its_echo_restores_the_answer(sdk, stream):
    chats = []
    client = await sdk(EVENTS, chats)
    response = await ask(client, stream)
    thought, _, find, patch, search = response.output
    assert (response.status, response.model, response.output_text) == (
        "completed",
        "served-model",
        "Looking.",
    )
    assert thought.summary[0].text == "Hm."
    assert (find.type, find.namespace, find.name, find.arguments) == (
        "function_call",
        "maps",
        "find",
        '{"city":"Oslo"}',
    )
    assert (patch.type, patch.name, patch.input) == ("custom_tool_call", "patch", "+ a\n")
    assert (search.type, search.arguments) == ("tool_search_call", {"query": "time"})
    assert response.usage.to_dict() == {
        "input_tokens": 20,
        "input_tokens_details": {"cached_tokens": 8, "cache_write_tokens": 4},
        "output_tokens": 603,
        "output_tokens_details": {"reasoning_tokens": 405},
        "total_tokens": 623,
    }

    result = {"type": "function_call_output", "call_id": find.call_id, "output": "Norway"}
    await ask(client, stream, [*HI, *response.output, result])
    assert chats[1].messages[1].parts == answer_from(EVENTS).parts
    assert chats[1].messages[2].parts[0].call_id == "a"


def test_every_kind_of_item_is_valid():
    plain, final = both(EVENTS)
    assert [item.type for item in plain.output] == [item.type for item in final.output]


@given(streams(signed=True))
def test_any_answer_is_valid_and_echoes_back_as_it_was(events):
    for response in both(events):
        assert echoed(response) == answer_from(events).parts


@given(streams(signed=False), CUTS)
def test_an_engines_stream_gives_the_same_response_however_it_is_split(events, cuts):
    translator, asked = OpenAIChatTranslator(), request(True)
    codec = translator.stream(Payload(asked, translator, "m", asked.body), None)
    assert echoed(rebuilt(events_in(fed(codec, chat_stream(events), cuts)))) == answer_from(events).parts


def test_items_do_not_overlap_unless_their_pieces_do():
    calls = [ToolCallStart(0, "a", "f"), ToolCallDelta(0, "{}"), ToolCallStart(1, "b", "f")]
    events = streamed([START, TextDelta("A"), *calls, ToolCallDelta(0, "\n"), Finish("tool_calls")])
    places = [event["output_index"] for event in events if "output_index" in event]
    assert places == sorted(places)
    assert [call.arguments for call in rebuilt(events).output[1:]] == ["{}", "{}"]
    with pytest.raises(GatewayError, match="after their end"):
        streamed([START, *calls, ToolCallDelta(0, "{}")])


@pytest.mark.parametrize(
    ("arguments", "input"),
    [('{"patch":"+ a"}', "+ a"), ("+ a", "+ a"), ('{"input":"+ a","why":"b"}', "+ a"), ("{}", "")],
)
def test_a_custom_tool_gets_its_input_from_a_careless_model(arguments, input):
    events = [START, ToolCallStart(0, "a", "patch"), ToolCallDelta(0, arguments), Finish("tool_calls")]
    assert [response.output[0].input for response in both(events)] == [input, input]


@pytest.mark.parametrize(("finish", "reason"), [("length", "max_output_tokens"), ("content_filter",) * 2])
def test_an_answer_cut_short_is_incomplete(finish, reason):
    events = [START, TextDelta("A"), ToolCallStart(0, "a", "f"), ToolCallDelta(0, '{"ci'), Finish(finish)]
    assert streamed(events)[-1]["type"] == "response.incomplete"
    for response in both(events):
        assert (response.status, response.incomplete_details.reason) == ("incomplete", reason)
        assert [item.status for item in response.output] == ["completed", "incomplete"]


@pytest.mark.parametrize("before", [[], [START, TextDelta("A")]])
async def test_both_the_sdk_and_codex_are_told_of_an_overflow(sdk, before):
    events = [*before, context_length_exceeded(9, 8)]
    with pytest.raises(openai.APIError) as caught:
        await ask(await sdk(events), stream=True)
    assert caught.value.code == "context_length_exceeded"
    first, *_, last = streamed(events)
    assert (first["type"], last["type"]) == ("response.created", "response.failed")
    assert last["response"]["error"]["code"] == "context_length_exceeded"


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (backend_timeout("idle", 5), "server_error"),
        (GatewayError(429, "Slow down", fault="status"), "rate_limit_exceeded"),
        (GatewayError(400, "No", fault="status"), "invalid_prompt"),
    ],
)
def test_a_failed_response_has_a_code_that_clients_know(error, code):
    response = rebuilt(streamed([START, TextDelta("A"), error]))
    assert (response.status, response.error.code, response.error.message) == ("failed", code, error.message)


@pytest.mark.parametrize("events", [[TextDelta("a" * 1000)], [TextDelta("a"), ReasoningDelta("b")]])
def test_what_is_kept_for_the_final_event_is_bounded(monkeypatch, events):
    monkeypatch.setattr(buffers, "MAX_BUFFERED", 10_000)
    with pytest.raises(GatewayError, match="larger than"):
        streamed([START, *events * 11])


def test_a_chunk_that_fails_halfway_leaves_no_gap_in_the_events():
    def call(index, arguments):
        return {"index": index, "id": f"call_{index}", "function": {"name": "f", "arguments": arguments}}

    whole_calls = openai_backend.chunk(tool_calls=[call(0, "{}"), call(1, "{}")])
    overlong_call = openai_backend.chunk(content="Hi", tool_calls=[call(0, "more")])
    translator, request = OpenAIChatTranslator(), request_of(Api.RESPONSES, CLIENT, {"input": "Hi"})
    codec = translator.stream(Payload(request, translator, "m", request.body), None)
    output = fed(codec, whole_calls + overlong_call)
    numbers = [int(number) for number in re.findall(rb'"sequence_number":(\d+)', output)]
    assert codec.error.code == "bad_backend_response"
    assert b'"delta":"Hi"' in output
    assert numbers == list(range(len(numbers)))
