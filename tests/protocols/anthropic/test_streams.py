"""Every stream path that has Anthropic at one end, however its bytes are split and however it ends."""

import json
import random

import anthropic.types as sdk
import pytest

from gateway.core.usage import Usage
from gateway.protocols.anthropic.client import MessagesClient
from gateway.protocols.anthropic.relay import MessagesRelay
from gateway.protocols.anthropic.translator import AnthropicTranslator
from gateway.protocols.openai.translator import OpenAIChatTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.wire.json_object import JsonObject
from tests.support import openai_backend
from tests.support.anthropic_backend import (
    CALLS,
    FINAL_TEXT,
    MODEL,
    THINKING,
    USAGE,
    error,
    event,
    events,
    message,
    read_stream,
)
from tests.support.backend import sse

NO_ARGUMENTS = {"type": "tool_use", "id": "toolu_01C", "name": "now", "input": {}}
REDACTED = {"type": "redacted_thinking", "data": "hidden"}
WHOLE = message([THINKING, REDACTED, {"type": "text", "text": FINAL_TEXT}, *CALLS, NO_ARGUMENTS], "tool_use")
EVENTS = events(WHOLE)
COUNTED = Usage(input=40, output=30, cached_input=25, cache_write=5, reasoning=12)

from_claude = pytest.mark.parametrize(
    "format", [MessagesRelay(), AnthropicTranslator()], ids=["relayed", "translated"]
)


def play(format, pieces):
    request = Request(Api.MESSAGES, JsonObject({}), stream=True, translator=MessagesClient())
    codec = format.stream(Payload(request, format, "m", request.body), None)
    output = b"".join(codec.feed(piece) for piece in pieces if codec.error is None)
    return output + (b"" if codec.error else codec.close()), codec


def splits(pieces):
    chance = random.Random(4)
    for newline in (b"\n", b"\r\n", b"\r"):
        data = b"".join(pieces).replace(b"\n", newline)
        yield [data[at : at + 1] for at in range(len(data))]
        for _ in range(20):
            cuts = sorted(chance.sample(range(len(data)), chance.randint(0, 40)))
            yield [data[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


@from_claude
def test_any_split_of_claudes_stream_gives_the_same_message(format):
    tidy, _ = play(format, EVENTS)
    assert read_stream(tidy).to_dict(exclude_none=True) == sdk.Message(**WHOLE).to_dict(exclude_none=True)
    for pieces in splits(EVENTS):
        output, codec = play(format, pieces)
        assert (output, codec.error, codec.model, codec.usage) == (tidy, None, MODEL, COUNTED)


def test_any_split_of_a_chat_stream_with_interleaved_calls_gives_the_same_message():
    def call(index, arguments, id=None):
        function = {"arguments": arguments} | ({"name": "get_weather"} if id else {})
        return openai_backend.chunk(tool_calls=[{"index": index, "id": id, "function": function}])

    chunks = [
        openai_backend.chunk(reasoning_content="Hm"),
        *[call(0, '{"city"', "toolu_01A"), call(1, '{"city"', "toolu_01B")],
        *[call(0, ':"Paris"}'), call(1, ':"東京"}')],
        *[openai_backend.chunk("tool_calls"), openai_backend.usage_chunk(), openai_backend.DONE],
    ]
    tidy, _ = play(OpenAIChatTranslator(), chunks)
    thinking, *calls = read_stream(tidy).content
    assert (thinking.thinking, [block.to_dict() for block in calls]) == ("Hm", CALLS)
    assert {play(OpenAIChatTranslator(), pieces)[0] for pieces in splits(chunks)} == {tidy}


@from_claude
def test_unknown_events_and_blocks_are_relayed_or_skipped(format):
    server_tool = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {"query": "x"}}
    stream = events(message([server_tool, {"type": "text", "text": "Found"}]))
    stream[3:3] = [event("later_addition", delta="text", index=None)]
    output, codec = play(format, stream)
    assert codec.error is None
    if isinstance(format, MessagesRelay):
        assert output == b"".join(stream)
    else:
        assert [block.text for block in read_stream(output).content] == ["Found"]


@from_claude
def test_later_usage_replaces_only_the_counts_that_it_states(format):
    deltas = [
        event(
            "message_delta",
            delta={"stop_reason": "max_tokens"},
            usage={"output_tokens": 5, "input_tokens": 11},
        ),
        event("message_delta", delta={}, usage={"output_tokens": 8, "cache_read_input_tokens": None}),
    ]
    output, codec = play(format, [*EVENTS[:-2], *deltas, EVENTS[-1]])
    assert codec.usage == Usage(input=41, output=8, cached_input=25, cache_write=5)
    assert b"max_tokens" in output


@from_claude
def test_iterations_that_the_totals_leave_out_are_counted_once(format):
    steps = [
        {"type": "compaction", "input_tokens": 1000, "cache_read_input_tokens": 500, "output_tokens": 200},
        {"type": "advisor_message", "input_tokens": 100, "output_tokens": 20},
        {"type": "message", **USAGE},
    ]
    whole = message(usage=USAGE | {"iterations": steps})
    *start, delta, stop = events(whole)
    expected = Usage(input=1640, output=250, cached_input=525, cache_write=5, reasoning=12)
    assert play(format, [*start, delta, delta, stop])[1].usage == expected
    assert MessagesRelay().reply(None, json.dumps(whole).encode()).usage == expected


@from_claude
def test_a_stream_cut_anywhere_is_an_error(format):
    for count in range(len(EVENTS)):
        output, codec = play(format, [*EVENTS[:count], EVENTS[count][:-5]])
        assert codec.error.code == "bad_backend_response"
        assert b"message_stop" not in output


@from_claude
def test_an_abandoned_stream_knows_its_prompt_and_how_much_passed(format):
    _, codec = play(format, EVENTS[:5])
    assert (codec.usage.input, codec.usage.output, codec.deltas, codec.size) == (40, None, 2, 14)


@from_claude
@pytest.mark.parametrize(("count", "started"), [(0, False), (3, False), (4, True)])
def test_an_error_event_keeps_its_kind_and_can_be_retried_before_content(format, count, started):
    overloaded = error("overloaded_error", "Overloaded")
    _, codec = play(format, [*EVENTS[:count], sse(overloaded, "error")])
    assert (codec.error.status, codec.started) == (529, started)
    name, data = codec.write_error(codec.error).split(b"\ndata: ")
    assert (name, json.loads(data)) == (b"event: error", overloaded)


@from_claude
@pytest.mark.parametrize("bad", [b"[1]", b"{", b'{"type":"content_block_delta","delta":{"text":5}}'])
def test_nonsense_is_the_backends_fault(format, bad):
    assert play(format, [*EVENTS[:3], sse(bad), *EVENTS[3:]])[1].error.code == "bad_backend_response"
