"""A hash of a conversation's opening, which every later turn repeats.

The opening is the system prompt and what the user said before the first answer. Only content is hashed,
because clients move cache marks and reshape messages between turns. It is hashed as the JSON that it came
in. A collision only puts two conversations on one replica, so CRC-32 is enough.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from zlib import crc32

import msgspec
from msgspec import Raw, Struct

from gateway.wire.json_object import JsonObject

_BILLING_BLOCK = b'"x-anthropic-billing-header'
"""Claude Code sends a system block that starts so, and differs on every request."""

_ANSWER_MARKS = (
    "|>assistant",
    "<|assistant|>",
    "<｜Assistant｜>",
    "<start_of_turn>model",
    "[/INST]",
    "\nAssistant:",
    "### Response",
)
"""How common chat templates begin an answer, for prompts that the client has rendered."""

_SEARCHED = 32 * 1024
_PLAIN_OPENING = 1024
"""The opening, in characters, of a prompt that has no answer mark in its first `_SEARCHED`."""

_MAX_ITEMS = 64
"""Of the opening's messages, and of each one's parts."""

_ABSENT = Raw(b"null")


class _Message(Struct):
    role: str | None = None
    content: Raw = _ABSENT


class _Part(Struct):
    text: Raw = _ABSENT
    image_url: Raw = _ABSENT
    source: Raw = _ABSENT
    file: Raw = _ABSENT
    file_data: Raw = _ABSENT
    input_audio: Raw = _ABSENT


_decode_messages = msgspec.json.Decoder(list[_Message]).decode
_decode_parts = msgspec.json.Decoder(list[_Part]).decode
_decode_text = msgspec.json.Decoder(str).decode


def affinity(opening: Iterable[Raw | bytes], body: JsonObject) -> bytes:
    checksum = 0
    try:
        for piece in opening:
            checksum = crc32(piece, checksum)
    except (msgspec.MsgspecError, UnicodeError):
        checksum = crc32(bytes(body))  # The backend will say what is wrong with it.
    return checksum.to_bytes(4)


def chat_opening(system: Raw, messages: Raw) -> Iterator[Raw]:
    yield from _content(system)
    yield from _content(messages) if _starts_with(messages, b'"') else _first_turn(messages)


def _first_turn(messages: Raw) -> Iterator[Raw]:
    user_spoke = False
    for message in _decode_messages(messages)[:_MAX_ITEMS]:
        if message.role == "user":
            user_spoke = True
            yield from _content(message.content)
        elif not user_spoke:
            yield from _content(message.content)
        elif message.role not in ("system", "developer"):  # Clients add and remove those.
            return


def _content(content: Raw) -> Iterator[Raw]:
    if _starts_with(content, b'"'):
        yield content
    elif _starts_with(content, b"["):
        for part in _decode_parts(content)[:_MAX_ITEMS]:
            if not _starts_with(part.text, _BILLING_BLOCK):
                yield from (value for value in msgspec.structs.astuple(part) if value is not _ABSENT)


def prompt_opening(prompt: Raw) -> Iterator[bytes]:
    if not _starts_with(prompt, b'"'):
        yield bytes(memoryview(prompt)[:_PLAIN_OPENING])
        return
    text = _decode_text(prompt)
    marks = (position for mark in _ANSWER_MARKS if (position := text.find(mark, 0, _SEARCHED)) > 0)
    yield text[: min(marks, default=_PLAIN_OPENING)].encode()


def _starts_with(value: Raw, start: bytes) -> bool:
    return memoryview(value)[: len(start)] == start
