"""The chats on which a tokenizer is compared with its backend, and the wording of a difference."""

import base64
import struct
import zlib
from functools import cache
from itertools import zip_longest
from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.tokens import Query, Tokenized
from gateway.protocols.openai.queries import chat_query
from gateway.tokenization.source import TokenSource
from gateway.wire.json_object import JsonObject

IMAGE_PROBE = "an image"


@cache
def _black_png(width: int, height: int) -> str:
    """As a data URL."""
    header = struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(bytes((width + 1) * height), 1), b"IEND")
    body = b"".join((len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4) for chunk in chunks)
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + body).decode()


def probes() -> dict[str, dict[str, Any]]:
    """Bodies of chat requests, by the label that messages give them."""
    weather = {
        "name": "weather",
        "description": "Today's weather <in °C> & wind",
        "parameters": {
            "type": "object",
            "properties": {"zone": {"type": "string"}, "city": {"type": "string"}},
        },
    }
    tools, question = [{"type": "function", "function": weather}], _user("Weather in Oslo?")
    call = {
        "id": "call00001",
        "type": "function",
        "function": {"name": "weather", "arguments": '{"city": "Oslo"}'},
    }
    # It is large enough to show a limit on pixels that the engine was started with.
    image = {"type": "image_url", "image_url": {"url": _black_png(4032, 3024)}}
    return {
        "one turn": {"messages": [_user("Hello")]},
        "a history": {
            "messages": [
                {"role": "system", "content": "Be brief."},
                _user("Größe 12345?\n\n    def f(x): return x"),
                {"role": "assistant", "content": "It's 42 🙂"},
                _user("日本語で"),
            ]
        },
        "tools": {"messages": [question], "tools": tools},
        "reasoning": {
            "messages": [
                _user("2 + 2?"),
                {"role": "assistant", "content": "4", "reasoning_content": "Two and two."},
                _user("3 + 3?"),
            ],
            "reasoning_effort": "high",
        },
        "a tool history": {
            "messages": [
                question,
                {
                    "role": "assistant",
                    "content": "",
                    "reasoning_content": "I need the tool.",
                    "tool_calls": [call],
                },
                {"role": "tool", "tool_call_id": call["id"], "content": "3 °C"},
            ],
            "tools": tools,
        },
        IMAGE_PROBE: {"messages": [_user([{"type": "text", "text": "What is this?"}, image])]},
    }


def probe_queries() -> dict[str, Query]:
    return {label: chat_query(JsonObject(body)) for label, body in probes().items()}


def text_probe_queries() -> dict[str, Query]:
    return {label: query for label, query in probe_queries().items() if label != IMAGE_PROBE}


async def describe_difference(
    ours: Tokenized, theirs: Tokenized, source: TokenSource, model: str
) -> str | None:
    """None if they are equal. `source` gives the text of the tokens that differ."""

    async def text(tokens: list[int]) -> str:
        try:
            return repr(await source.detokenize(tokens, False, model, {}))
        except GatewayError:
            return "?"

    counts = f"the gateway counts {ours.count} tokens and the backend {theirs.count}."
    if ours.tokens is None or theirs.tokens is None:
        return None if ours.count == theirs.count else counts
    for position, pair in enumerate(zip_longest(ours.tokens, theirs.tokens)):
        if pair[0] != pair[1]:
            here, there = ["the end" if token is None else f"{token} {await text([token])}" for token in pair]
            before = await text(ours.tokens[max(0, position - 5) : position])
            place = f"The first token that differs is at {position}, after {before}"
            return f"{counts} {place}: {here} in the gateway, {there} in the backend."
    return None


def _user(content: object) -> dict[str, object]:
    return {"role": "user", "content": content}
