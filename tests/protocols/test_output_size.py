"""Whatever output a stream passed on is in its estimate, in any field and wherever the stream broke."""

import base64
import json
import random

import pytest

from gateway.core.usage import Usage
from gateway.protocols.anthropic.client import MessagesClient
from gateway.protocols.anthropic.relay import MessagesRelay
from gateway.protocols.anthropic.translator import AnthropicTranslator
from gateway.protocols.bedrock.invoke import InvokeRelay, InvokeTranslator
from gateway.protocols.bedrock.translator import ConverseTranslator
from gateway.protocols.gemini.translator import GeminiTranslator
from gateway.protocols.ollama.completions import OllamaCompletions
from gateway.protocols.ollama.translator import OllamaTranslator
from gateway.protocols.openai.relay import OpenAIRelay
from gateway.protocols.openai.translator import OpenAIChatTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.protocols.responses.relay import ResponsesRelay
from tests.fuzz.answer_seeds import on_the_wire
from tests.support.openai_translation import request_of

# Each of these writes the events that carry one text, as the `n`th piece of output.


def chunk(choice=0, usage=None, **delta):
    return {"model": "m", "choices": [{"index": choice, "delta": delta}], "usage": usage}


def call(n, text):
    return {"index": n, "id": f"c{n}", "function": {"name": "f", "arguments": json_of(text)}}


def json_of(text):
    return json.dumps({"id": text}, ensure_ascii=False)


def block(n, start, *deltas):
    yield {"type": "content_block_start", "index": n, "content_block": start}
    yield from ({"type": "content_block_delta", "index": n, "delta": delta} for delta in deltas)
    yield {"type": "content_block_stop", "index": n}


def item(n, kind, **fields):
    return {"type": f"response.{kind}", "output_index": n, **fields}


def message(*texts):
    return {"type": "message", "content": [{"type": "output_text", "text": text} for text in texts]}


def gemini(*parts, **fields):
    return {"candidates": [{"content": {"parts": parts}}], **fields}


def converse(n, **delta):
    return {"contentBlockDelta": {"contentBlockIndex": n, "delta": delta}}


TOOL = {"type": "tool_use", "id": "c", "name": "f", "input": {}}
CHAT = [
    lambda n, t: [chunk(content=t)],
    lambda n, t: [chunk(refusal=t)],
    lambda n, t: [chunk(content=t[:1], reasoning_content=t[1:])],
    lambda n, t: [chunk(reasoning=t, reasoning_content=t)],
    lambda n, t: [chunk(content=t[:1], tool_calls=[call(n, t[1:])])],
]
RELAYED_CHAT = [
    lambda n, t: [chunk(n, content=t)],
    lambda n, t: [{"choices": [{"index": 0, "text": t[:1]}, {"index": 1, "text": t[1:]}]}],
    lambda n, t: [{"choices": [{"message": {"content": t}}]}],
    lambda n, t: [chunk(content=[{"type": "thinking", "thinking": [{"type": "text", "text": t}]}])],
    lambda n, t: [chunk(function_call={"arguments": {"type": t}})],
    lambda n, t: [chunk(audio={"id": "a", "transcript": t})],
    lambda n, t: [chunk(content=t[:1], added_later=t[1:])],
]
MESSAGES = [
    lambda n, t: block(n, {"type": "text", "text": ""}, {"type": "text_delta", "text": t}),
    lambda n, t: block(n, {"type": "text", "text": t}),
    lambda n, t: block(
        n, {"type": "thinking", "thinking": t[:1]}, {"thinking": t[1:]}, {"signature": "s" * 999}
    ),
    lambda n, t: block(n, {"type": "redacted_thinking", "data": "x" * len(t.encode())}),
    lambda n, t: block(n, TOOL, {"partial_json": json_of(t)}),
    lambda n, t: block(n, TOOL | {"input": {"id": t}}),
]
RELAYED_MESSAGES = [
    lambda n, t: block(n, TOOL | {"type": "server_tool_use", "input": {"query": t}}),
    lambda n, t: block(n, {"type": "compaction"}, {"type": "compaction_delta", "content": t}),
]
RESPONSES = [
    lambda n, t: [item(n, "refusal.delta", delta=t)],
    lambda n, t: [item(n, "output_item.added", item=message(t))],
    lambda n, t: [item(n, "output_item.done", item={"type": "function_call", "arguments": json_of(t)})],
    lambda n, t: [item(n, "output_text.done", content_index=i, text=t[i::2]) for i in (0, 1)],
    lambda n, t: [
        item(n, "output_text.delta", content_index=0, delta=t[:1]),
        item(n, "output_text.done", content_index=0, text=t),
        item(n, "content_part.done", content_index=0, part={"text": t}),
        item(n, "output_item.done", item=message(t)),
    ],
]
GEMINI = [
    lambda n, t: [gemini({"text": t[:1], "thought": True}, {"text": t[1:]})],
    lambda n, t: [gemini({"functionCall": {"name": "f", "args": {"id": t}}})],
]
CONVERSE = [
    lambda n, t: [converse(n, text=t)],
    lambda n, t: [converse(n, reasoningContent={"text": t})],
    lambda n, t: [
        {
            "contentBlockStart": {
                "contentBlockIndex": n,
                "start": {"toolUse": {"toolUseId": "c", "name": "f"}},
            }
        },
        converse(n, toolUse={"input": json_of(t)}),
    ],
]
OLLAMA = [
    lambda n, t: [{"message": {"thinking": t[:1], "content": t[1:]}}],
    lambda n, t: [{"message": {"tool_calls": [{"function": {"name": "f", "arguments": {"id": t}}}]}}],
]
OPENING = [{"type": "message_start", "message": {"usage": {"input_tokens": 5, "output_tokens": 1}}}]
CODECS = {
    "chat relayed": (OpenAIRelay(Api.CHAT), "vllm", [], CHAT + RELAYED_CHAT),
    "chat": (OpenAIChatTranslator(), "vllm", [], CHAT),
    "messages relayed": (MessagesRelay(), "anthropic", OPENING, MESSAGES + RELAYED_MESSAGES),
    "messages": (AnthropicTranslator(), "anthropic", OPENING, MESSAGES),
    "invoke relayed": (InvokeRelay(), "bedrock-claude", OPENING, MESSAGES + RELAYED_MESSAGES),
    "invoke": (InvokeTranslator(), "bedrock-claude", OPENING, MESSAGES),
    "responses relayed": (ResponsesRelay(), "openai", [], RESPONSES),
    "gemini": (GeminiTranslator("gemini"), "gemini", [], GEMINI),
    "converse": (ConverseTranslator(), "bedrock", [], CONVERSE),
    "ollama": (OllamaTranslator(), "ollama", [], OLLAMA),
    "ollama completions": (OllamaCompletions(), "ollama", [], [lambda n, t: [{"response": t}]]),
}


def fed(name, events, chance=None):
    """The stream after these events, which come one to a read or, with `chance`, in reads of any size."""
    codec, wire, opening, _ = CODECS[name]
    fields = {"stream": True, "max_tokens": 1, "messages": [{"role": "user", "content": "Hi"}]}
    request = request_of(Api.MESSAGES, MessagesClient(), fields)
    stream = codec.stream(Payload(request, codec, "m", request.body), None)
    reads = [on_the_wire(wire, event) for event in (*opening, *events)]
    if chance:
        data, size = b"".join(reads), chance.randint(1, 900)
        reads = [data[at : at + size] for at in range(0, len(data), size)]
    for read in reads:
        stream.feed(read)
    assert stream.error is None
    return stream


@pytest.mark.parametrize("name", CODECS)
def test_all_output_is_counted_and_none_twice(name):
    chance = random.Random(11)
    for _ in range(60):
        alphabet = chance.choice(["ab c", "ab c", "привет", "東京", "☔🙂"])
        longest = chance.choice([2, 400])
        texts = ["".join(chance.choices(alphabet, k=chance.randint(2, longest))) for _ in range(8)]
        texts = texts[: chance.randint(1, 8)]
        events = [event for n, text in enumerate(texts) for event in chance.choice(CODECS[name][3])(n, text)]
        tokens, size = fed(name, events).estimated_output_tokens, len("".join(texts).encode())
        assert tokens >= max(len(texts), size // 4)
        assert tokens <= (size // 4 if alphabet.isascii() else size // 2) + 5 * len(texts)
        assert fed(name, events, chance).estimated_output_tokens == tokens


def test_chinese_counts_at_least_a_token_for_each_character():
    assert fed("chat relayed", [chunk(content="東京" * 50)] * 3).estimated_output_tokens >= 300


def test_tokens_that_come_only_as_ids_are_counted():
    events = [{"choices": [{"text": "", "token_ids": [7] * 30}]}]
    assert fed("chat relayed", events).estimated_output_tokens == 30


def test_a_response_that_comes_only_in_its_last_event_is_counted():
    events = [{"type": "response.completed", "response": {"output": [message("word" * 100)]}}]
    assert fed("responses relayed", events).estimated_output_tokens == 100


SECOND_OF_AUDIO = base64.b64encode(bytes(48_000)).decode()


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("chat relayed", chunk(audio={"data": SECOND_OF_AUDIO})),
        ("responses relayed", item(0, "audio.delta", delta=SECOND_OF_AUDIO)),
    ],
)
def test_audio_is_counted_but_not_as_text(name, event):
    assert 20 <= fed(name, [event]).estimated_output_tokens <= 200


RUNNING = {"prompt_tokens": 5, "completion_tokens": 1000}
REPORTS = {
    "chat relayed": chunk(content="a", usage=RUNNING),
    "chat": chunk(content="a", usage=RUNNING),
    "messages relayed": {"type": "message_delta", "usage": {"output_tokens": 1000}},
    "messages": {"type": "message_delta", "usage": {"output_tokens": 1000}},
    "responses relayed": {
        "type": "response.in_progress",
        "response": {"usage": {"input_tokens": 5, "output_tokens": 1000}},
    },
    "gemini": gemini({"text": "a"}, usageMetadata={"promptTokenCount": 5, "thoughtsTokenCount": 1000}),
}


@pytest.mark.parametrize("name", REPORTS)
def test_running_usage_does_not_hide_later_output(name):
    usage = fed(name, [REPORTS[name]]).usage
    assert (usage.input, usage.output, usage.estimated) == (5, 1000, False)
    stream = fed(name, [REPORTS[name], *CODECS[name][3][0](0, "word" * 100)])
    assert (stream.usage.input, stream.usage.output, stream.usage.estimated) == (5, 1100, True)
    assert stream.estimated_output_tokens == 1100


@pytest.mark.parametrize("name", ["chat relayed", "chat"])
def test_early_usage_is_not_taken_for_that_of_a_finished_stream(name):
    last = {"choices": [{"delta": {}, "finish_reason": "stop"}]}
    stream = fed(name, [REPORTS[name], chunk(content="word" * 100), last, "[DONE]"])
    assert (stream.finished, stream.usage) == (True, Usage(5, 1100, estimated=True))


def test_a_running_count_of_zero_covers_no_output():
    stream = fed("gemini", [gemini({"text": "word" * 100}, usageMetadata={"promptTokenCount": 5})])
    assert (stream.usage.input, stream.usage.output, stream.usage.estimated) == (5, 100, True)
