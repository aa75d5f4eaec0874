"""Each flag hides its own part of a request, from every attribute, and nothing else."""

import re

import pytest

from gateway.core.errors import GatewayError
from gateway.core.usage import Usage
from gateway.endpoints import generation, tokenize
from tests.support.openai_backend import chunks, completion

REDACTED = "__REDACTED__"
ASKED = {"type": "text", "text": "@input"}
TOOLS = [{"type": "function", "function": {"name": "f", "description": "@tool"}}]
SETTINGS = {"model": "m", "stop": "@setting", "tools": TOOLS}
PICTURE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,@image"}}
CHAT = SETTINGS | {
    "messages": [{"role": "user", "content": [ASKED, PICTURE]}],
    "prediction": {"content": "@input"},
}
RESULT = {"type": "tool_result", "content": [ASKED, {"type": "image", "source": {"data": "@image"}}]}
MESSAGES = SETTINGS | {"system": "@input", "messages": [{"role": "user", "content": [RESULT]}]}
INPUT = [{"role": "user", "content": [{"type": "input_image", "image_url": "@image"}]}]
SAID = {"role": "assistant", "content": [{"type": "text", "text": "@output"}]}
CHATS = [
    (generation.CHAT, CHAT, completion("@output")),
    (generation.CHAT, CHAT, chunks(["@out", "put"])),
    (generation.MESSAGES, MESSAGES, SAID),
    (
        generation.RESPONSES,
        SETTINGS | {"instructions": "@input", "input": INPUT},
        SETTINGS | {"instructions": "@input", "output": [SAID]},
    ),
]


def shown(span):
    return set(re.findall(r"@([a-z]+)", str([span.attributes, span.events, span.proto.status.message])))


@pytest.fixture
def hide(collector, monkeypatch):
    return lambda flag, value="true": monkeypatch.setenv(f"OPENINFERENCE_HIDE_{flag}", value)


@pytest.mark.parametrize(
    ("flag", "hidden"),
    [
        ("INPUTS", {"input", "image", "tool"}),
        ("OUTPUTS", {"output"}),
        ("INPUT_MESSAGES", {"input", "image"}),
        ("OUTPUT_MESSAGES", {"output"}),
        ("OUTPUT_TEXT", {"output"}),
        ("INPUT_TEXT", {"input"}),
        ("INPUT_IMAGES", {"image"}),
        ("LLM_TOOLS", {"tool"}),
        ("LLM_INVOCATION_PARAMETERS", {"setting"}),
        ("EMBEDDINGS_TEXT", set()),
    ],
)
async def test_chats(span_of, hide, flag, hidden):
    hide(flag)
    for endpoint, request, answer in CHATS:
        span = await span_of(request, answer, endpoint=endpoint, usage=Usage(9, 2))
        assert shown(span) == {"input", "image", "tool", "setting", "output"} - hidden, endpoint.path
        assert span.attributes["llm.token_count.total"] == 11


COMPLETION = generation.COMPLETIONS, {"prompt": "@input", "suffix": "@input"}
EMBEDDING = generation.EMBEDDINGS, {"input": ["@input"]}, {"data": [{"embedding": "@output"}]}
TOKENIZE = tokenize.TOKENIZE, {"prompt": "@input"}, {"count": 1, "token_strs": ["@input"]}
DETOKENIZE = tokenize.DETOKENIZE, {"tokens": ["@ids"]}, {"prompt": "@text", "text": "@text"}
ECHO = (
    generation.COMPLETIONS,
    {"prompt": "@input", "echo": True},
    {"choices": [{"text": "@input"}]},
)


@pytest.mark.parametrize(
    ("flag", "case", "left"),
    [
        ("PROMPTS", (*COMPLETION, {"choices": [{"text": "@output"}]}), {"output"}),
        ("CHOICES", (*COMPLETION, {"choices": [{"text": "@output"}]}), {"input"}),
        ("INPUTS", ECHO, set()),
        ("EMBEDDINGS_TEXT", EMBEDDING, {"output"}),
        ("EMBEDDINGS_VECTORS", EMBEDDING, {"input"}),
        ("EMBEDDING_VECTORS", EMBEDDING, {"input"}),
        ("INPUTS", EMBEDDING, {"output"}),
        ("INPUTS", TOKENIZE, set()),
        ("INPUTS", DETOKENIZE, set()),
        ("OUTPUTS", DETOKENIZE, set()),
    ],
)
async def test_other_requests(span_of, hide, flag, case, left):
    hide(flag)
    endpoint, request, answer = case
    assert shown(await span_of(request, answer, endpoint=endpoint)) == left


async def test_what_is_masked_and_what_is_dropped(span_of, hide):
    hide("INPUTS", "Yes")
    hide("OUTPUT_TEXT")
    hide("OUTPUTS", "false")
    attributes = (await span_of(CHAT, completion())).attributes
    assert attributes["input.value"] == attributes["llm.output_messages.0.message.content"] == REDACTED
    assert attributes["output.mime_type"] == "application/json"
    assert not [name for name in attributes if name.startswith(("input.mime", "llm.input", "llm.tools"))]


async def test_an_error_cannot_quote_a_hidden_prompt(span_of, hide):
    hide("INPUT_TEXT")
    span = await span_of(CHAT, {}, status=400, error=GatewayError(400, "Cannot read @input"))
    assert "input" not in shown(span)
    assert span.proto.status.message == f"Error code: 400 - {REDACTED}"


async def test_a_body_too_large_to_read_is_hidden_whole(span_of, hide):
    hide("INPUT_TEXT")
    span = await span_of(CHAT | {"padding": [0] * 300_000}, completion())
    assert span.attributes["input.value"] == REDACTED
    assert span.attributes["gateway.truncated"]


async def test_a_long_inline_image_is_masked(span_of, monkeypatch):
    monkeypatch.setenv("OPENINFERENCE_BASE64_IMAGE_MAX_LENGTH", "10")
    attributes = (await span_of(CHAT, completion())).attributes
    assert attributes["llm.input_messages.0.message.contents.1.message_content.image.image.url"] == REDACTED
