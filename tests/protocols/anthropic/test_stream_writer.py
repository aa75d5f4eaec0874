"""Neutral events as a Messages stream, read back by the official SDK."""

import json
import random

import pytest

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
from gateway.protocols.anthropic.stream_writer import MessagesWriter
from gateway.protocols.buffers import MAX_BUFFERED
from gateway.protocols.signatures import read_thinking_signature
from tests.support.anthropic_backend import prompt_tokens, read_stream

START = Start("chatcmpl-1", "served")


def written(*events, known=None):
    writer = MessagesWriter(known)
    return [writer.write(event) for event in events]


def rebuilt(*events, known=None):
    return read_stream(b"".join(written(*events, known=known)))


@pytest.mark.parametrize("seed", range(60))
def test_any_interleaving_gives_whole_calls_in_separate_blocks(seed):
    chance = random.Random(seed)
    choices = [{}, {"code": 'if (a) { b("}") }\n'}, {"a": {"b": [1, {}]}, "é": "☔"}]
    inputs = chance.choices(choices, k=chance.randint(1, 4))
    queues = [[TextDelta("One "), TextDelta("two")]]
    for index, input in enumerate(inputs):
        text, size = json.dumps(input) if input else chance.choice(["", "{}"]), chance.randint(1, 9)
        pieces = [ToolCallDelta(index, text[at : at + size]) for at in range(0, len(text), size)]
        queues.append([ToolCallStart(index, f"call_{index}", "f"), *pieces])
    events = []
    while queues := [queue for queue in queues if queue]:
        events.append((chance.choice(queues) if chance.random() < seed / 60 else queues[0]).pop(0))

    answer = rebuilt(START, *events, Finish("tool_calls"))

    calls = {block.id: block.input for block in answer.content if block.type == "tool_use"}
    assert calls == {f"call_{index}": input for index, input in enumerate(inputs)}
    assert "".join(block.text for block in answer.content if block.type == "text") == "One two"
    assert answer.stop_reason == "tool_use"


def test_calls_that_follow_each_other_are_not_held_back():
    first = [ToolCallStart(0, "a", "f"), ToolCallDelta(0, '{"x"'), ToolCallDelta(0, ":1}")]
    assert all(written(START, *first, ToolCallStart(1, "b", "f"), ToolCallDelta(1, '{"y"')))


def test_what_is_held_is_bounded():
    piece = ToolCallDelta(1, "x" * (MAX_BUFFERED // 4))
    with pytest.raises(GatewayError, match="MiB"):
        written(START, ToolCallStart(0, "a", "f"), ToolCallStart(1, "b", "f"), *[piece] * 4)


def test_arguments_after_their_end_are_an_error_unless_blank():
    events = [START, ToolCallStart(0, "a", "f"), ToolCallDelta(0, "{}"), ToolCallStart(1, "b", "f")]
    assert len(rebuilt(*events, ToolCallDelta(0, "\n"), Finish("tool_calls")).content) == 2
    with pytest.raises(GatewayError, match="after their end"):
        written(*events, ToolCallDelta(0, "{}"))


def test_each_stretch_of_reasoning_is_a_block_with_its_own_signature():
    claude, gemini = Signature("anthropic", "seal"), Signature("gemini", "mark")
    signed, redacted, hidden, unsigned, text = rebuilt(
        START,
        *[ReasoningDelta("a"), ReasoningDelta("b"), ReasoningSignature(claude)],
        *[ReasoningSignature(claude, redacted=True), ReasoningSignature(gemini), ReasoningDelta("c")],
        *[TextDelta("d"), Finish("stop")],
    ).content
    assert (signed.thinking, signed.signature, redacted.data) == ("ab", "seal", "seal")
    assert (hidden.thinking, read_thinking_signature(hidden.signature)) == ("", gemini)
    assert (unsigned.thinking, read_thinking_signature(unsigned.signature), text.text) == ("c", None, "d")
    assert unsigned.signature


@pytest.mark.parametrize(
    ("known", "early", "final", "opening", "total"),
    [
        (50, None, Usage(50, 3, cached_input=32), 50, 50),
        (None, None, Usage(50, 3), 0, 50),
        (50, None, None, 50, 50),
        (49, Usage(50, cached_input=20), Usage(output=3), 30, 50),
        (None, Usage(50, cached_input=20), Usage(50, 3), 30, 50),
    ],
)
def test_the_prompt_is_counted_once(known, early, final, opening, total):
    pieces = written(Start("id", "m", early), TextDelta("a"), Finish("stop", usage=final), known=known)
    assert json.loads(pieces[0].partition(b"data: ")[2])["message"]["usage"]["input_tokens"] == opening
    usage = read_stream(b"".join(pieces)).usage
    assert (prompt_tokens(usage), usage.output_tokens) == (total, 3 if final else 0)
