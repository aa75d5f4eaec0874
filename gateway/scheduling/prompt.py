"""A prompt as the scheduler sees it: sizes and hashes, with no text."""

from __future__ import annotations

import threading
from array import array
from itertools import repeat
from typing import Annotated, Any
from zlib import crc32

import msgspec
from cachetools import LRUCache
from msgspec import Meta, Struct

from gateway.core.tokens import ID_BYTES, ChatQuery, Segment
from gateway.scheduling.blocks import Chain, extend
from gateway.tokenization.estimate import MEDIA_TOKENS, message_text
from gateway.tokenization.media import is_media
from gateway.tokenization.packing import pack

TEXT_BYTES = 4
"""Without a tokenizer, this many bytes of text stand for a token."""

_PROMPT_OPTIONS = (
    "cache_salt",
    "chat_template",
    "documents",
    "reasoning_effort",
    "response_format",
    "tool_choice",
)
_DIGEST_TOKENS = 10
"""About what the ten digits of a CRC-32 take in most vocabularies."""
_MAX_FULL_SIZE_MEDIA = 32
"""Later ones become only their digest, so that a small body cannot grow into a huge text."""
_MAX_REMEMBERED_TOKENS = 2**23


class Outline(Struct, array_like=True, gc=False):
    """A chat, with one hash for each of its parts."""

    messages: list[Annotated[int, Meta(ge=0, lt=2**32)]]
    system_messages: int
    """How many come before the first that is the user's or the assistant's."""
    answers: list[int]
    """The position of each message that begins an assistant's turn."""
    tools: int
    options: int
    root: int
    """Of the model and the cache salt."""

    @property
    def opening(self) -> bytes:
        """What came before the first answer. Every later turn repeats it."""
        return array("I", self.messages[: self.answers[0] if self.answers else None]).tobytes()


class HashedPrompt(Struct, gc=False):
    tokens: int
    """Of the whole request, so perhaps more than the blocks cover."""
    blocks: list[int] = []
    fingerprints: bytes = b""
    """One byte for each token, which is enough to find where two prompts differ. Empty for text."""
    outline: Outline | None = None
    shows_cache: bool = True
    """The cached tokens in its usage will show what the engine had of these blocks."""


class _HashedSegment(Struct, gc=False):
    blocks: list[int]
    fingerprints: bytes
    chain: Chain


class PromptHasher:
    """Remembers the hashes of the segments that later turns will repeat. Any thread may use it."""

    def __init__(self) -> None:
        self._known = LRUCache[tuple[Chain, int | None], _HashedSegment](
            _MAX_REMEMBERED_TOKENS, lambda hashed: max(len(hashed.fingerprints), 1024)
        )
        self._lock = threading.Lock()

    def hash(self, chain: Chain, segments: list[Segment]) -> HashedPrompt:
        blocks, fingerprints = [], []
        for segment in segments:
            hashed = (
                _hash_segment(chain, segment) if segment.key is None else self._remembered(chain, segment)
            )
            blocks += hashed.blocks
            fingerprints.append(hashed.fingerprints)
            chain = hashed.chain
        return HashedPrompt(chain.tokens, blocks, b"".join(fingerprints))

    def _remembered(self, chain: Chain, segment: Segment) -> _HashedSegment:
        with self._lock:
            hashed = self._known.get(key := (chain, segment.key))
        if hashed is None:
            hashed = _hash_segment(chain, segment)
            with self._lock:
                self._known[key] = hashed
        return hashed


def hash_text(chain: Chain, text: str) -> HashedPrompt:
    blocks, chain = extend(chain, text.encode(errors="replace"), TEXT_BYTES)
    return HashedPrompt(chain.tokens, blocks)


def outline(chat: ChatQuery, root: Chain) -> Outline:
    hashes, answers, system_messages, previous = [], [], 0, None
    for position, message in enumerate(chat.messages):
        role, content = message.get("role"), message.get("content")
        text = content if len(message) == 2 and type(content) is str else message_text(message)
        seed = int(role == "assistant")  # An answer differs from a question with the same words.
        hashes.append(crc32(text.encode(errors="replace"), seed))
        if role == "assistant" and previous != "assistant":
            answers.append(position)
        elif position == system_messages and role in ("system", "developer"):
            system_messages += 1
        previous = role
    options = [chat.chat_template_kwargs, chat.add_generation_prompt, *map(chat.extra.get, _PROMPT_OPTIONS)]
    return Outline(hashes, system_messages, answers, _checksum(chat.tools), _checksum(options), root.checksum)


def media_as_text(chat: ChatQuery) -> ChatQuery | None:
    """Each image, sound or file becomes a text of about its tokens, which is equal only for equal media.

    None if the chat has no media.
    """
    if not any(
        any(map(is_media, parts)) for each in chat.messages if type(parts := each.get("content")) is list
    ):
        return None

    sizes = repeat(MEDIA_TOKENS // _DIGEST_TOKENS, _MAX_FULL_SIZE_MEDIA)

    def replaced(part: Any) -> Any:
        if not is_media(part):
            return part
        digest = _checksum([value for name, value in part.items() if name != "cache_control"])
        return {"type": "text", "text": f" {digest:010d}" * next(sizes, 1)}

    messages = [
        {**message, "content": list(map(replaced, parts))}
        if type(parts := message.get("content")) is list
        else message
        for message in chat.messages
    ]
    return msgspec.structs.replace(chat, messages=messages)


def _hash_segment(chain: Chain, segment: Segment) -> _HashedSegment:
    ids = pack(segment.encoded)
    if segment.salt:
        chain = Chain(crc32(segment.salt.encode(errors="replace"), chain.checksum), chain.tokens)
    blocks, chain = extend(chain, ids)
    return _HashedSegment(blocks, ids[::ID_BYTES], chain)


def _checksum(value: object) -> int:
    return crc32(msgspec.json.encode(value))
