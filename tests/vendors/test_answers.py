"""Answers as vendors really send them."""

import json

import anthropic
import pytest

from tests.support import anthropic_backend as claude
from tests.support import bedrock_backend as aws
from tests.support import gemini_backend as google
from tests.support.backend import SSE, sse
from tests.support.clients import CONVERSATIONS
from tests.support.gateway import several_backends
from tests.support.openai_backend import DONE, HI, chunk, completion, fails, usage_chunk
from tests.support.providers import response, response_events, serve

ASK = {"model": "m", "max_tokens": 99, "messages": HI}
every_client = pytest.mark.parametrize("client", CONVERSATIONS)
plain_and_streamed = pytest.mark.parametrize("stream", [False, True], ids=["plain", "streamed"])


def answering(message, deltas, finish="stop"):
    """The message if asked for a plain answer, and else the deltas."""
    whole = completion(None)
    whole["choices"][0] |= {"message": {"role": "assistant", **message}, "finish_reason": finish}
    events = [
        chunk(role="assistant"),
        *(chunk(**delta) for delta in deltas),
        chunk(finish),
        usage_chunk(),
        DONE,
    ]
    return lambda exchange: exchange.stream(events) if exchange.json.get("stream") else exchange.reply(whole)


def call(arguments, **more):
    return {"id": "call_1", "type": "function", "function": {"name": "f", "arguments": arguments}, **more}


def calling(*pieces, **more):
    later = [{"tool_calls": [{"index": 0, "function": {"arguments": piece}}]} for piece in pieces]
    return [{"tool_calls": [call("", index=0, **more)]}, *later]


@pytest.fixture
def converse(backend, gateway):
    async def start(handler, client, stream):
        fake, running = await serve(backend, gateway, "vllm", handler)
        return fake, CONVERSATIONS[client](running, "Hi", stream=stream, tools=True)

    return start


@plain_and_streamed
@every_client
async def test_content_in_chunks_is_reasoning_and_then_text(converse, client, stream):
    thinking = {"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}
    text = {"type": "text", "text": "Ye"}
    deltas = [{"content": [thinking]}, {"content": [text]}, {"content": "s"}]
    _, conversation = await converse(
        answering({"content": [thinking, text, text | {"text": "s"}]}, deltas), client, stream
    )
    turn = await conversation.turn()
    assert (turn.reasoning, turn.text) == ("Hm.", "Yes")


@pytest.mark.parametrize("client", ["messages", "responses"])
async def test_a_stream_with_no_finish_reason_is_whole_if_it_says_done(converse, client):
    _, conversation = await converse(answering({}, [{"content": "Yes"}], None), client, True)
    turn = await conversation.turn()
    assert (turn.text, turn.finish, turn.usage["output"]) == ("Yes", "stop", 2)


@plain_and_streamed
@pytest.mark.parametrize("client", ["messages", "responses"])
async def test_a_call_that_was_cut_off_ends_with_the_maximum(backend, gateway, client, stream):
    handler = answering({"tool_calls": [call('{"a": "lo')]}, calling('{"a"', ': "lo'), "tool_calls")
    _, running = await serve(backend, gateway, "vllm", handler)
    answer = await running.post(f"/v1/{client}", {**ASK, "input": "Hi", "stream": stream})
    assert (
        b'"stop_reason":"max_tokens"' if client == "messages" else b'"reason":"max_output_tokens"'
    ) in answer.body


def claude_calling(pieces):
    block = {"type": "tool_use", "id": "call_1", "name": "f", "input": {}}
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in pieces]
    events = [
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}},
        {"type": "message_stop"},
    ]
    opening = claude.events(claude.message())[0]
    return lambda exchange: exchange.stream([opening, *(sse(event, event["type"]) for event in events)])


def converse_calling(pieces):
    opening, *_, stop, metadata = aws.events(aws.response([{"text": "Yes"}], "tool_use"))
    start = {"toolUse": {"toolUseId": "call_1", "name": "f"}}
    deltas = [{"toolUse": {"input": piece}} for piece in pieces]
    block = [
        aws.event("contentBlockStart", contentBlockIndex=0, start=start),
        *(aws.event("contentBlockDelta", contentBlockIndex=0, delta=delta) for delta in deltas),
        aws.event("contentBlockStop", contentBlockIndex=0),
    ]
    return lambda exchange: exchange.stream([opening, *block, stop, metadata], aws.EVENT_STREAM)


def responses_calling(pieces):
    item = {"type": "function_call", "id": "fc_1", "call_id": "call_1", "name": "f", "arguments": pieces[-1]}
    created, added, _, *ending = response_events(response({"input": "Hi"}) | {"output": [item]})
    deltas = [sse({"type": "response.function_call_arguments.delta", "delta": piece}) for piece in pieces]
    return lambda exchange: exchange.stream([created, added, *deltas, *ending])


CALLING = {"anthropic": claude_calling, "bedrock": converse_calling, "responses": responses_calling}


@pytest.mark.parametrize("name", CALLING)
async def test_so_it_does_in_the_other_formats(backend, gateway, name):
    _, running = await serve(backend, gateway, name, CALLING[name](['{"a": "lo']))
    assert b'"finish_reason":"length"' in (await running.chat(stream=True)).body


RESTATED = pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (['{"a": 1}', '{"a": 1}'], {"a": 1}),
        (['{"a"', ": 1}", '{"a":1}'], {"a": 1}),
        (["{}", '{"a": 1}'], {"a": 1}),
        (["{}", "{}"], {}),
        (['{"a": ', "{}", "}"], {"a": {}}),
    ],
)


@RESTATED
@pytest.mark.parametrize("name", CALLING)
async def test_every_format_may_restate_arguments(backend, gateway, name, pieces, expected):
    _, running = await serve(backend, gateway, name, CALLING[name](pieces))
    turn = await CONVERSATIONS["chat"](running, "Hi", stream=True, tools=True).turn()
    assert turn.calls == [("call_1", "f", expected)]


@RESTATED
@pytest.mark.parametrize("client", ["messages", "responses"])
async def test_arguments_that_are_restated_arrive_once(converse, client, pieces, expected):
    _, conversation = await converse(answering({}, calling(*pieces), "tool_calls"), client, True)
    assert (await conversation.turn()).calls == [("call_1", "f", expected)]


@plain_and_streamed
@pytest.mark.parametrize(
    ("name", "reason", "expected"),
    [
        ("vllm", "network_error", None),
        ("vllm", "insufficient_system_resource", None),
        ("vllm", "sensitive", "refusal"),
        ("vllm", "model_length", "max_tokens"),
        ("vllm", "eos", "end_turn"),
        ("vllm", "incomplete", "max_tokens"),
        ("vllm", "never_seen", "max_tokens"),
        ("vllm", "deadline_exceeded", None),
        ("vllm", "rate_limit", None),
        ("vllm", "content_violation", "refusal"),
        ("gemini", "MALFORMED_FUNCTION_CALL", None),
        ("gemini", "UNEXPECTED_TOOL_CALL", None),
        ("gemini", "OTHER", None),
        ("gemini", "ESCALATION", "refusal"),
        ("bedrock", "malformed_tool_use", None),
        ("bedrock", "malformed_model_output", None),
        ("bedrock", "guardrail_intervened", "refusal"),
    ],
)
async def test_a_finish_reason_is_read_by_its_meaning(backend, gateway, name, reason, expected, stream):
    handler = {
        "vllm": lambda: answering({"content": "Yes"}, [{"content": "Yes"}], reason),
        "gemini": lambda: google.gemini(google.response([{"text": "Yes"}], reason)),
        "bedrock": lambda: aws.bedrock(aws.response([{"text": "Yes"}], reason)),
    }[name]()
    _, running = await serve(backend, gateway, name, handler)
    body = (await running.post("/v1/messages", {**ASK, "stream": stream})).body.decode()
    assert (
        f'"stop_reason":"{expected}"' if expected else f"failed, with the finish reason '{reason}'"
    ) in body


@pytest.mark.parametrize("path", ["/v1/messages", "/v1/chat/completions"])
async def test_a_second_message_start_is_an_error(backend, gateway, path):
    events = claude.events(claude.message("Hello"))
    _, running = await serve(
        backend, gateway, "anthropic", lambda exchange: exchange.stream(events[:4] + events)
    )
    answer = await running.post(path, {**ASK, "stream": True})
    assert (
        "a second message began" in answer.events[-1]["error"]["message"] and answer.body.count(b"Hello") == 1
    )


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/chat/completions"])
@pytest.mark.parametrize("name", ["responses", "bedrock"])
async def test_so_is_a_second_start_in_the_other_formats(backend, gateway, name, path):
    if name == "bedrock":
        events, content_type = aws.events(aws.response([{"text": "Hello"}])), aws.EVENT_STREAM
    else:
        events, content_type = response_events(response({"input": "Hi"})), SSE
    _, running = await serve(
        backend, gateway, name, lambda exchange: exchange.stream(events[:-2] + events, content_type)
    )
    answer = await running.post(path, {**ASK, "input": "Hi", "stream": True})
    assert "a second message began" in json.dumps(answer.events[-1])


async def test_a_stop_sequence_in_a_converse_stream_is_reported(backend, gateway):
    whole = aws.events(aws.response([{"text": "Yes"}]))
    fields = {"delta": {"stop_sequence": "END"}}
    whole[-2] = aws.event("messageStop", stopReason="stop_sequence", additionalModelResponseFields=fields)
    fake, running = await serve(
        backend, gateway, "bedrock", lambda exchange: exchange.stream(whole, aws.EVENT_STREAM)
    )
    async with running.anthropic().messages.stream(**ASK, stop_sequences=["END"]) as events:
        assert (await events.get_final_message()).stop_sequence == "END"
    assert fake.requests[0].json["additionalModelResponseFieldPaths"] == ["/delta/stop_sequence"]


DETAILS = [
    {"type": "reasoning.text", "index": 0, "text": "Hm, so.", "signature": "sealed"},
    {"type": "reasoning.encrypted", "index": 0, "id": "call_1", "data": "hidden"},
]
EXTRA = {"extra_content": {"google": {"thought_signature": "by/Google+=="}}}


def signing():
    opening = {"type": "reasoning.text", "index": 0}
    deltas = [
        {"reasoning": text, "reasoning_details": [opening | {"text": text}]} for text in ("Hm, ", "so.")
    ]
    deltas += [{"reasoning_details": [opening | {"signature": "sealed"}]}, *calling("{}", **EXTRA)]
    message = {"reasoning": "Hm, so.", "reasoning_details": DETAILS, "tool_calls": [call("{}", **EXTRA)]}
    return answering(message, [*deltas, {"reasoning_details": DETAILS[1:]}], "tool_calls")


@plain_and_streamed
@pytest.mark.parametrize("client", ["messages", "responses"])
async def test_a_chat_backends_signatures_return_to_that_model_only(backend, gateway, client, stream):
    fake, other = await backend(signing()), await backend(signing())
    config = several_backends([(fake, {}), (other, {"priority": 1, "model": "another"})], "openrouter")
    conversation = CONVERSATIONS[client](await gateway(config), "Hi", stream=stream, tools=True)
    conversation.add_results([((await conversation.turn()).calls[0][0], "1")])
    fake.handler = fails(503)
    await conversation.turn()
    called, result = fake.requests[-1].json["messages"][-2:]
    assert (called["reasoning_details"], called["tool_calls"]) == (DETAILS, [call("{}", **EXTRA)])
    assert result["tool_call_id"] == "call_1"
    assert not any(word in json.dumps(other.requests[0].json) for word in ("sealed", "Google", "gwsig"))


async def test_llama_4_on_converse_is_streamed_from_a_plain_call(backend, gateway):
    refusal = aws.fails(400, "ValidationException", "This model doesn't support tool use in streaming mode.")

    def handle(exchange):
        return (
            refusal if exchange.path.endswith("stream") and "toolConfig" in exchange.json else aws.bedrock()
        )(exchange)

    fake, running = await serve(backend, gateway, "bedrock", handle, "us.meta.llama4-scout-17b-instruct-v1:0")
    turns = [
        await CONVERSATIONS[client](running, "Hi", stream=True, tools=tools).turn()
        for client, tools in (("chat", True), ("messages", True), ("responses", False))
    ]
    assert [(len(turn.calls), turn.usage["output"]) for turn in turns] == [(2, 30), (2, 30), (0, 30)]
    actions = [sent.path.rpartition("/")[2] for sent in fake.requests]
    assert actions == ["converse-stream", "converse", "converse", "converse-stream"]
    fake.handler = lambda exchange: exchange.reply(b'{"output": {"mess')
    with pytest.raises(anthropic.InternalServerError):
        await CONVERSATIONS["messages"](running, "Hi", stream=True, tools=True).turn()
