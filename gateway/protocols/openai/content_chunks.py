"""Mistral's `content`, which is a list of `thinking` and `text` chunks where others send a string."""

import re
from typing import Any

import msgspec

from gateway.protocols.openai.answer_writer import write_reasoning
from gateway.protocols.values import Json

_LIST_OF_CHUNKS = re.compile(rb'"content": ?\[\s*(?:\]|\{\s*"(?!token"))')


def read_chunks(chunks: list[Any]) -> tuple[str, str]:
    """The reasoning and the text."""
    reasoning = "".join(_text(chunk.get("thinking")) for chunk in chunks if isinstance(chunk, dict))
    return reasoning, _text(chunks)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "".join(_text(each.get("text") if isinstance(each, dict) else each) for each in value)
    return value if isinstance(value, str) else ""


def with_plain_content(data: bytes) -> bytes:
    """A completion or a chunk as OpenAI's clients can read it. Any other is returned as it is."""
    if not _LIST_OF_CHUNKS.search(data):
        return data
    completion, is_changed = msgspec.json.decode(data, type=Json), False
    for choice in completion.get("choices") or ():
        message = choice.get("message") or choice.get("delta") or {}
        if isinstance(chunks := message.get("content"), list) and all(map(_is_text_or_thinking, chunks)):
            reasoning, message["content"] = read_chunks(chunks)
            message |= write_reasoning(reasoning) if reasoning else {}
            is_changed = True
    return msgspec.json.encode(completion) if is_changed else data


def _is_text_or_thinking(chunk: Any) -> bool:
    return isinstance(chunk, dict) and chunk.get("type") in ("text", "thinking", "reference")
