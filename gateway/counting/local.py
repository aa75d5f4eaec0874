"""A tokenizer in this process, which never holds up the event loop for long."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, TypeVar

from gateway.core.tokens import ChatQuery, PromptQuery, Query, Tokenized
from gateway.counting.source import TokenSource
from gateway.tokenization.base import TextTokenizer
from gateway.tokenization.chat.final_message import check_for_llamacpp
from gateway.tokenization.haste import TooCostlyError, hastily
from gateway.tokenization.offsets import Offsets
from gateway.tokenization.styles import RenderStyle

if TYPE_CHECKING:  # A local tokenizer has no need of the backends, and they are slow to import.
    from gateway.backends.base import Headers

T = TypeVar("T")

INLINE_BYTES = 200_000
"""Up to here the work takes a few milliseconds at most, and a thread would only add to it."""
HUGE_BYTES = 2_000_000

# Work is weighed in bytes of plain text that take as long to encode.
_BYTES_PER_MESSAGE = 200
_BYTES_PER_ID = 20
_OFFSETS_FACTOR = 40

# Huge inputs queue among themselves, so they delay no other, and only one at a time takes its memory.
# Threads start on first use.
_large_lane = ThreadPoolExecutor(2, "tokenize")
_huge_lane = ThreadPoolExecutor(1, "tokenize-huge")


class LocalSource(TokenSource):
    is_local = True

    def __init__(self, tokenizer: TextTokenizer, style: RenderStyle) -> None:
        self.tokenizer = tokenizer
        self.style = style
        self.only_estimates_chats = not tokenizer.takes_templates

    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized:
        # Not in `count`, which must follow a generation in ignoring these options.
        if self.style.shaping == "llamacpp" and isinstance(query, ChatQuery):
            check_for_llamacpp(query)
        return await _run(_weigh(query), self.tokenizer.tokenize, query, self.style)

    async def count(self, query: Query, model: str, headers: Headers) -> Tokenized:
        return await _run(_weigh(query), self.tokenizer.count, query, self.style)

    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str:
        return await _run(len(tokens) * _BYTES_PER_ID, self.tokenizer.detokenize, tokens, skip_special_tokens)

    async def pieces(self, tokens: list[int], model: str, headers: Headers) -> list[bytes]:
        return await _run(len(tokens) * _BYTES_PER_ID, self.tokenizer.pieces, tokens)

    async def text_size(self, tokens: list[int]) -> int:
        """The bytes that `detokenize` would return, found without building the text."""
        return await _run(len(tokens) * _BYTES_PER_ID, self.tokenizer.text_size, tokens)

    async def info(self, model: str, headers: Headers) -> dict[str, Any]:
        return self.tokenizer.info()

    async def offsets(self, text: str, add_special_tokens: bool) -> Offsets:
        weight = len(text) * _OFFSETS_FACTOR
        return await _run(weight, self.tokenizer.offsets, text, add_special_tokens, self.style)

    async def check_ids(self, tokens: list[int], param: str) -> None:
        await _run(len(tokens) * _BYTES_PER_ID, self.tokenizer.check_ids, tokens, param)


async def _run(weight: int, work: Callable[..., T], *arguments: object) -> T:
    """Cancelling drops work that has not begun."""
    if weight <= INLINE_BYTES:
        try:
            return hastily(work, *arguments)
        except TooCostlyError:
            pass
    lane = _huge_lane if weight > HUGE_BYTES else _large_lane
    return await asyncio.get_running_loop().run_in_executor(lane, work, *arguments)


def _weigh(query: Query) -> int:
    if isinstance(query, PromptQuery):
        return len(query.prompt) if query.prompt.isascii() else 3 * len(query.prompt)
    return query.size + len(query.messages) * _BYTES_PER_MESSAGE
