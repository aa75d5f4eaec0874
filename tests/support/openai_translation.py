"""Drives one translator at a time, with neutral values on its other side."""

import itertools
import json

import pytest
from hypothesis import strategies as st

from gateway.core.chat import Signature
from gateway.core.errors import GatewayError
from gateway.core.events import (
    Finish,
    ReasoningDelta,
    ReasoningSignature,
    Start,
    TextDelta,
    ToolCallDelta,
    ToolCallStart,
)
from gateway.core.usage import Usage
from gateway.protocols.answers import answer_from
from gateway.protocols.request import Request
from gateway.wire.json_object import JsonObject
from tests.support.backend import sse
from tests.support.gateway import Answer

START = Start("answer-1", "served-model")
USAGE = Usage(input=20, output=603, cached_input=8, cache_write=4, reasoning=405)
PNG = "iVBORw0KGgo="
PNG_URL = f"data:image/png;base64,{PNG}"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


def parsed(fields):
    return JsonObject.parse(json.dumps({"model": "m", **fields}).encode())


def request_of(api, translator, fields):
    return Request(api, parsed(fields), bool(fields.get("stream")), translator=translator)


def refusal(action, *arguments, **keywords):
    """The code and param of the 400 that an action raises, whose message must name the param."""
    with pytest.raises(GatewayError) as caught:
        action(*arguments, **keywords)
    error = caught.value
    assert error.status == 400
    assert error.param in error.message
    return error.code, error.param


def events_in(data):
    return Answer(200, {}, data).events


def written(request, events):
    """What the client gets for these neutral events, the last of which may be an error."""
    client = request.client()
    if not request.stream:
        return json.dumps(client.write_answer(request, answer_from(events))).encode()
    writer = client.stream_writer(request, None)
    return b"".join(writer.write_error(e) if isinstance(e, GatewayError) else writer.write(e) for e in events)


def plays(api, translator, events, chats=None):
    """A handler that serves a client API from scripted events, and notes each request's neutral form."""

    async def handler(exchange):
        request = request_of(api, translator, exchange.json)
        if chats is not None:
            chats.append(request.chat())
        data = written(request, events)
        await (exchange.stream([data]) if request.stream else exchange.reply(data))

    return handler


def fed(codec, data, cuts=()):
    """A codec's whole output for a backend's bytes, read in pieces that end at `cuts`."""
    output = b""
    for start, end in itertools.pairwise([0, *sorted(cut % (len(data) + 1) for cut in cuts), len(data)]):
        if codec.error is None:
            output += codec.feed(data[start:end])
    if codec.error is None:
        output += codec.close()
    return output + (codec.write_error(codec.error) if codec.error else b"")


def chat_stream(events):
    """The bytes in which an engine would send these neutral events."""

    def chunk(delta, finish=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish}
        value = {"id": START.id, "model": START.model, "choices": [choice]}
        return sse(json.dumps(value, ensure_ascii=False))

    def one(event):
        match event:
            case Start():
                return chunk({"role": "assistant", "content": ""})
            case TextDelta():
                return chunk({"content": event.text})
            case ReasoningDelta():
                return chunk({"reasoning_content": event.text})
            case ToolCallStart():
                call = {"index": event.index, "id": event.id, "function": {"name": event.name}}
                return chunk({"tool_calls": [call]})
            case ToolCallDelta():
                return chunk(
                    {"tool_calls": [{"index": event.index, "function": {"arguments": event.arguments}}]}
                )
        usage = {
            "prompt_tokens": USAGE.input,
            "completion_tokens": USAGE.output,
            "prompt_tokens_details": {
                "cached_tokens": USAGE.cached_input,
                "cache_write_tokens": USAGE.cache_write,
            },
            "completion_tokens_details": {"reasoning_tokens": USAGE.reasoning},
        }
        return chunk({}, event.reason) + sse({"choices": [], "usage": usage}) + sse("[DONE]")

    return b"".join(map(one, events))


CUTS = st.lists(st.integers(0, 10_000), max_size=30)
_TEXT = st.text(min_size=1, max_size=6)
_SIGNATURE = st.builds(Signature, st.sampled_from(["anthropic", "gemini"]), _TEXT)


@st.composite
def streams(draw, signed):
    """A whole answer as neutral events: reasoning, text, and calls whose pieces interleave."""
    events = [START]
    for _ in range(draw(st.integers(0, 3 if signed else 1))):
        pieces = draw(st.lists(_TEXT, max_size=3))
        events += map(ReasoningDelta, pieces)
        if signed:
            events.append(ReasoningSignature(draw(_SIGNATURE), not pieces and draw(st.booleans())))
    events += map(TextDelta, draw(st.lists(_TEXT, max_size=3)))
    unsent = []
    count = draw(st.integers(0, 3))
    for index in range(count):
        arguments = json.dumps({"city": draw(_TEXT)}, ensure_ascii=False)
        size = draw(st.integers(3, 30))
        signature = draw(st.none() | _SIGNATURE) if signed else None
        events.append(ToolCallStart(index, f"call_{index}", f"tool_{index}", signature))
        unsent += [[ToolCallDelta(index, arguments[at : at + size]) for at in range(0, len(arguments), size)]]
        while any(unsent) and (index == count - 1 or draw(st.booleans())):
            waiting = [pieces for pieces in unsent if pieces]
            events.append(waiting[draw(st.integers(0, len(waiting) - 1))].pop(0))
    return [*events, Finish("tool_calls" if count else "stop", usage=USAGE)]


JSON_VALUES = st.sampled_from([None, True, 0, 1.5, "", "x", [], [1], [{}], {}, {"type": []}])


@st.composite
def damaged(draw, value):
    """A copy of some JSON with one value, at any depth, replaced."""

    def paths(inner, path):
        keys = inner if isinstance(inner, dict) else range(len(inner)) if isinstance(inner, list) else ()
        for key in keys:
            yield (*path, key)
            yield from paths(inner[key], (*path, key))

    *parents, last = draw(st.sampled_from(list(paths(value, ()))))
    holder = copy = json.loads(json.dumps(value))
    for key in parents:
        holder = holder[key]
    holder[last] = draw(JSON_VALUES)
    return copy
