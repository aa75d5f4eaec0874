"""What a span says about each kind of request."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.core.errors import GatewayError
from gateway.core.tokens import Tokenized
from gateway.core.usage import Usage
from gateway.endpoints.generation import CHAT, COMPLETIONS, EMBEDDINGS, MESSAGES, RESPONSES
from gateway.endpoints.span_content.streams import read_events
from gateway.endpoints.tokenize import DETOKENIZE, TOKENIZE
from gateway.telemetry.redaction import Redaction
from tests.support.backend import sse
from tests.support.openai_backend import HI, chunk, chunks, completion

CALL = {"id": "c1", "function.name": "weather", "function.arguments": '{"city":"Oslo"}'}


def under(span, prefix):
    return {name[len(prefix) :]: value for name, value in span.attributes.items() if name.startswith(prefix)}


def message(span, side, index):
    found = under(span, f"llm.{side}_messages.{index}.message.")
    return {
        name.replace("tool_calls.0.tool_call.", "").replace("message_content.", ""): value
        for name, value in found.items()
    }


def events(*values):
    return [sse(value, value["type"]) for value in values]


async def test_two_hundred_messages_crowd_nothing_out(span_of):
    request = {
        "model": "m",
        "user": "ada",
        "messages": [{"role": "user", "content": f"{n}"} for n in range(200)],
    }
    span = await span_of(
        request, completion(), {"agent-session-id": "s1"}, usage=Usage(9, 2, 4, 3, 1), cost=0.5
    )
    assert message(span, "input", 199) == {"role": "user", "content": "199"}
    assert under(span, "llm.token_count.") == {
        "prompt": 9,
        "completion": 2,
        "total": 11,
        "completion_details.reasoning": 1,
        "prompt_details.cache_read": 4,
        "prompt_details.cache_write": 3,
    }
    expected = {"llm.model_name": "m", "session.id": "s1", "user.id": "ada", "llm.cost.total": 0.5}
    assert expected.items() <= span.attributes.items()
    assert not {"gateway.truncated", "gateway.usage_estimated"} & span.attributes.keys()


async def test_estimated_usage_is_marked(span_of):
    span = await span_of({"messages": HI}, completion(), usage=Usage(9, 2, estimated=True))
    assert (span.attributes["llm.token_count.total"], span.attributes["gateway.usage_estimated"]) == (
        11,
        True,
    )


async def test_an_endless_stream_is_marked_as_cut(span_of):
    span = await span_of({"messages": HI}, [*chunks()[:2], *[b":" + bytes(2**20) + b"\n\n"] * 9])
    assert span.attributes["gateway.truncated"]
    assert message(span, "output", 0)["content"] == "Hello"


async def test_interleaved_calls_are_kept_apart(span_of):
    def piece(index, arguments, name=None, **call):
        return chunk(
            tool_calls=[{"index": index, "function": {"name": name, "arguments": arguments}, **call}]
        )

    stream = [
        chunk(role="assistant", reasoning="Hm"),
        piece(0, '{"city"', "weather", id="c1"),
        piece(1, "{", "time", id="c2"),
    ]
    stream += [b": keep-alive\n\n", piece(0, ':"Oslo"}'), piece(1, "}"), chunk("tool_calls")]
    span = await span_of({"messages": HI}, stream)
    assert message(span, "output", 0)["contents.0.text"] == "Hm"
    assert CALL.items() <= message(span, "output", 0).items()
    assert message(span, "output", 0)["tool_calls.1.tool_call.function.arguments"] == "{}"
    assert span.attributes["llm.finish_reason"] == "tool_calls"


async def test_a_streamed_message_with_tools_thinking_and_an_image(span_of):
    use = {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "Oslo"}}
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "Rain"}]}
    tool = {"name": "weather", "input_schema": {"type": "object"}}
    turns = [{"role": "assistant", "content": [use]}, {"role": "user", "content": [result, image]}]
    request = {"max_tokens": 5, "system": "Be brief", "tools": [tool], "messages": turns}

    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)

    stream = events(
        {
            "type": "message_start",
            "message": {"role": "assistant", "content": [], "usage": {"input_tokens": 9}},
        },
        *block(0, {"type": "thinking", "thinking": ""}, {"type": "thinking_delta", "thinking": "Hm"}),
        *block(1, {"type": "text", "text": ""}, *({"type": "text_delta", "text": text} for text in "Ok")),
        *block(2, use | {"input": {}}, {"partial_json": '{"city":'}, {"partial_json": '"Oslo"}'}),
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 2}},
    )
    span = await span_of(request, stream, endpoint=MESSAGES, provider="aws.bedrock")

    assert [message(span, "input", index) for index in range(4)] == [
        {"role": "system", "content": "Be brief"},
        {"role": "assistant", **CALL},
        {"role": "tool", "content": "Rain", "tool_call_id": "c1"},
        {
            "role": "user",
            "contents.0.type": "image",
            "contents.0.image.image.url": "data:image/png;base64,AAAA",
        },
    ]
    thought = {"contents.0.type": "reasoning", "contents.0.text": "Hm"}
    assert message(span, "output", 0) == {"role": "assistant", "content": "Ok", **thought, **CALL}
    assert json.loads(span.attributes["output.value"]) == {
        "role": "assistant",
        "content": [{"type": "thinking", "thinking": "Hm"}, {"type": "text", "text": "Ok"}, use],
        "usage": {"input_tokens": 9, "output_tokens": 2},
        "stop_reason": "tool_use",
    }
    assert json.loads(span.attributes["llm.tools.0.tool.json_schema"]) == tool
    assert json.loads(span.attributes["llm.invocation_parameters"]) == {"max_tokens": 5}
    assert (span.attributes["llm.system"], span.attributes["llm.provider"]) == ("amazon", "aws")


@pytest.mark.parametrize("form", ["plain", "streamed", "cut short"])
async def test_a_response(span_of, form):
    call = {"type": "function_call", "call_id": "c1", "name": "weather", "arguments": '{"city":"Oslo"}'}
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Ok"}]}
    result = {"type": "function_call_output", "call_id": "c1", "output": "Rain"}
    answer = {"status": "completed", "output": [said, call]}
    stream = events(
        {"type": "response.created", "response": {"status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": said | {"content": []}},
        *({"type": "response.output_text.delta", "output_index": 0, "delta": text} for text in "Ok"),
        {"type": "response.output_item.done", "output_index": 1, "item": call},
        {"type": "response.completed", "response": answer},
    )
    sent = {"plain": answer, "streamed": stream, "cut short": stream[:-1]}[form]
    span = await span_of({"instructions": "Be brief", "input": [*HI, call, result]}, sent, endpoint=RESPONSES)
    assert [message(span, "input", index) for index in range(4)] == [
        {"role": "system", "content": "Be brief"},
        HI[0],
        {"role": "assistant", **CALL},
        {"role": "tool", "content": "Rain", "tool_call_id": "c1"},
    ]
    assert message(span, "output", 0) == {"role": "assistant", "content": "Ok", **CALL}


async def test_tokenize(span_of):
    counted = [Tokenized(count=2, origin="engine", tokens=[1, 2], max_model_len=8192)]
    fields = {"endpoint": TOKENIZE, "tokenized": counted, "usage": Usage(2)}
    span = await span_of({"messages": HI, "add_generation_prompt": False}, {"count": 2}, **fields)
    assert (span.name, span.attributes["openinference.span.kind"]) == ("Tokenize", "TOKEN_COUNTER")
    assert under(span, "llm.") == {"system": "openai", "model_name": "m"}
    assert under(span, "tokenize.") == {
        "request_type": "chat",
        "message_count": 1,
        "add_special_tokens": False,
        "add_generation_prompt": False,
        "continue_final_message": False,
        "token_count": 2,
        "tokens_returned": 2,
        "max_model_len": 8192,
    }


@pytest.mark.parametrize(
    ("status", "kind"), [(429, "RateLimitError"), (502, "InternalServerError"), (504, "Error")]
)
async def test_a_broken_stream_keeps_what_was_sent(span_of, status, kind):
    error = GatewayError(status, "It broke \ud800")
    span = await span_of(
        {"messages": HI}, chunks()[:2], {"agent-session-id": "\udcff"}, status=status, error=error
    )
    assert span.status == "STATUS_CODE_ERROR"
    text = f"Error code: {status} - It broke ?"
    assert span.events["exception"][1] == {"exception.type": kind, "exception.message": text}
    assert message(span, "output", 0)["content"] == "Hello"
    assert "llm.finish_reason" not in span.attributes


@pytest.mark.parametrize("collector", ["grpc"], indirect=True)
@pytest.mark.parametrize(
    ("count", "text"),
    [(1, "é" * 1_000_000), (1, "x" * 9_000_000), (20_000, "x")],
    ids=["wide", "long", "many"],
)
async def test_a_huge_request_is_cut_to_what_a_collector_takes(span_of, count, text):
    request = {"messages": [{"role": "user", "content": text}] * count}
    span = await span_of(request, completion("y" * 600_000), usage=Usage(9, 2))
    assert span.attributes["gateway.truncated"] is True
    assert span.attributes["llm.token_count.total"] == 11
    assert span.attributes["input.value"].startswith('{"messages"')


@given(st.lists(st.text(), min_size=1), st.integers(0, 300))
def test_assembling_does_not_depend_on_where_the_bytes_are_split(pieces, offset):
    padding = b":" + b"-" * (2**16 - offset) + b"\n\n"
    answer = CHAT.span_content.assemble(read_events(padding + b"".join(chunks(pieces))))
    assert answer["choices"][0]["message"].get("content", "") == "".join(pieces)


WORDS = st.sampled_from(
    """messages content type text role tool_calls function arguments choices delta index message input output
    data embedding prompt tools system image image_url source tool_use tool_result function_call reasoning
    message_start content_block_start content_block content_block_delta message_delta partial_json response
    response.output_text.delta response.output_item.added item usage metadata""".split()  # noqa: SIM905
)
VALUES = st.recursive(
    st.none() | st.integers(-1, 2) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=5),
    max_leaves=15,
)
BODIES = st.dictionaries(WORDS, VALUES, max_size=5)


@settings(max_examples=100)
@given(BODIES, st.lists(BODIES, min_size=1, max_size=3), st.booleans())
def test_bodies_of_any_shape_give_attributes(request, answers, stream):
    output = [sse(answer) for answer in answers] if stream else [json.dumps(answers[0]).encode()]
    for endpoint in CHAT, MESSAGES, RESPONSES, COMPLETIONS, EMBEDDINGS, TOKENIZE, DETOKENIZE:
        bodies = json.dumps(request).encode(), b"".join(output)
        attributes = dict(endpoint.span_content.body_attributes(*bodies, stream, Redaction()))
        assert json.loads(attributes["input.value"]) == request
        assert all(isinstance(value, str | int | list | None) for value in attributes.values())
