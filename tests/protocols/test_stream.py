"""The streams of Gemini, Bedrock and Ollama, however their bytes arrive."""

import json
import random
import re

import pytest

from gateway.protocols.anthropic.client import MessagesClient
from gateway.protocols.bedrock.invoke import InvokeRelay, InvokeTranslator
from gateway.protocols.bedrock.translator import ConverseTranslator
from gateway.protocols.gemini.translator import GeminiTranslator
from gateway.protocols.ollama.completions import OllamaCompletions
from gateway.protocols.ollama.translator import OllamaTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.protocols.responses.translator import ResponsesTranslator
from gateway.wire.json_object import JsonObject
from gateway.wire.sse import sse
from tests.support import anthropic_backend as claude
from tests.support import bedrock_backend as aws
from tests.support import gemini_backend as google
from tests.support import ollama_backend as ollama

ASKED = {
    "tools": [{}],
    "toolConfig": {},
    "contents": [{"parts": [{}]}],
    "messages": [{"role": "user", "content": [{"type": "text"}]}],
}
INVOKED = aws.chunks(claude.events(claude.tool_loop_answer(ASKED)))
CHATS = {
    "gemini": (GeminiTranslator("gemini"), google.events(google.tool_loop_answer(ASKED))),
    "converse": (ConverseTranslator(), aws.events(aws.tool_loop_answer(ASKED))),
    "invoke": (InvokeTranslator(), INVOKED),
    "invoke-relayed": (InvokeRelay(), INVOKED),
    "ollama": (OllamaTranslator(), ollama.lines(ollama.tool_loop_answer(ASKED))),
}
GENERATED = [
    {"response": "東京"},
    {"response": " ☔"},
    {"done": True, "prompt_eval_count": 40, "eval_count": 30},
]
STREAMS = CHATS | {"completions": (OllamaCompletions(), [ollama.line(item) for item in GENERATED])}


def run(format, pieces):
    body = JsonObject(
        {"max_tokens": 9, "thinking": {"type": "adaptive"}, "messages": [{"role": "user", "content": "Hi"}]}
    )
    request = Request(Api.MESSAGES, body, stream=True, translator=MessagesClient())
    codec, output = format.stream(Payload(request, format, aws.CLAUDE, body), None), b""
    for piece in pieces:
        if codec.error is None:
            output += codec.feed(piece)
    if codec.error is None:
        output += codec.close()
    return output, codec


def outcome(format, pieces):
    output, codec = run(format, pieces)
    without_random = re.sub(rb'[0-9a-f]{20,}|"created":\d+', b"", output)
    return without_random, codec.usage, codec.finished, codec.error and codec.error.message


def splits(data):
    rng = random.Random(4)
    yield [data[at : at + 1] for at in range(len(data))]
    for _ in range(60):
        cuts = sorted(rng.sample(range(len(data)), rng.randint(1, 20)))
        yield [data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)]


@pytest.mark.parametrize("name", CHATS)
def test_the_sdk_rebuilds_the_answer(name):
    message = claude.read_stream(run(*CHATS[name])[0])
    thinking, text, *calls = message.content
    assert (thinking.thinking, text.text) == (claude.THOUGHT, claude.PREAMBLE)
    assert [call.input for call in calls] == [call["input"] for call in claude.CALLS]


@pytest.mark.parametrize("name", STREAMS)
def test_any_split_gives_the_same_stream(name):
    format, events = STREAMS[name]
    _, usage, finished, error = expected = outcome(format, events)
    assert (usage.input, usage.output, finished, error) == (40, 30, True, None)
    for pieces in splits(b"".join(events)):
        assert outcome(format, pieces) == expected


@pytest.mark.parametrize("name", STREAMS)
def test_any_split_of_a_damaged_stream_gives_the_same_text_and_error(name):
    format, events = STREAMS[name]
    damaged = [*events[:2], events[2].replace(b"{", b"?", 1), *events[3:]]
    output, _, finished, error = expected = outcome(format, damaged)
    assert output and error and not finished
    for pieces in splits(b"".join(damaged)):
        assert outcome(format, pieces) == expected


@pytest.mark.parametrize("name", STREAMS)
def test_damage_after_the_end_does_not_fail_a_whole_answer(name):
    format, events = STREAMS[name]
    assert outcome(format, [b"".join(events) + b"?" * 20 + b"\n\n"]) == outcome(format, events)


@pytest.mark.parametrize("name", STREAMS)
def test_a_stream_that_is_cut_short_never_finishes(name):
    format, events = STREAMS[name]
    # Converse has finished at `messageStop`, and only its usage comes later.
    data = b"".join(events[:-1] if name == "converse" else events)
    for end in range(0, len(data) - 4, 13):
        codec = run(format, [data[:end]])[1]
        assert not codec.finished and codec.error.code == "bad_backend_response"


@pytest.mark.parametrize("wrong", [None, 7, -1, "x", [], [None], {}], ids=repr)
@pytest.mark.parametrize("name", ["gemini", "converse", "ollama"])
def test_a_value_of_the_wrong_type_never_escapes_as_an_exception(name, wrong):
    format, events = STREAMS[name]
    failures = 0
    for index, event in enumerate(events):
        reference = next(iter(format.framer().feed(event)))
        for changed in with_each_value_replaced(json.loads(reference.data), wrong):
            wrap = {"gemini": google.event, "ollama": ollama.line}.get(name)
            headers = {":event-type": reference.event, ":message-type": "event"}
            data = wrap(changed) if wrap else aws.frame(headers, json.dumps(changed).encode())
            codec = run(format, [*events[:index], data, *events[index + 1 :]])[1]
            assert codec.finished != (codec.error is not None)
            failures += not codec.finished
    assert failures


def with_each_value_replaced(value, wrong):
    yield wrong
    if isinstance(value, dict):
        for name, item in value.items():
            yield from (value | {name: changed} for changed in with_each_value_replaced(item, wrong))
    elif isinstance(value, list) and value:
        yield from ([changed, *value[1:]] for changed in with_each_value_replaced(value[0], wrong))


FAILURES = {
    "responses": (
        ResponsesTranslator(Api.MESSAGES),
        {"type": "response.output_text.delta", "delta": "Hi"},
        {"type": "response.failed", "response": {"usage": {"input_tokens": 40, "output_tokens": 900}}},
    ),
    "gemini": (
        GeminiTranslator("gemini"),
        {"candidates": [{"content": {"parts": [{"text": "Hi"}]}}]},
        {
            "candidates": [{"finishReason": "MALFORMED_FUNCTION_CALL"}],
            "usageMetadata": {"promptTokenCount": 40, "candidatesTokenCount": 900},
        },
    ),
    "ollama": (
        OllamaTranslator(),
        {"message": {"content": "Hi"}},
        {"done": True, "done_reason": "error", "prompt_eval_count": 40, "eval_count": 900},
    ),
}


@pytest.mark.parametrize("name", FAILURES)
def test_usage_that_comes_with_a_failure_is_kept(name):
    format, *events = FAILURES[name]
    _, codec = run(format, map(ollama.line if name == "ollama" else sse, events))
    assert codec.error is not None
    assert (codec.usage.input, codec.usage.output, codec.usage.estimated) == (40, 900, False)
