"""A token source in this process. Small inputs run on the event loop, and larger ones in threads."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from gateway.core.tokens import ChatQuery, PromptQuery, Query, Tokenized
from gateway.tokenization.base import TextTokenizer
from gateway.tokenization.budget import OverBudgetError, run_with_budget
from gateway.tokenization.chat.final_message import check_for_llamacpp
from gateway.tokenization.offsets import Offsets
from gateway.tokenization.source import Headers, TokenSource

T = TypeVar("T")

INLINE_BYTES = 200_000
"""Up to here the work takes a few milliseconds at most, and a thread would only add to it."""
HUGE_BYTES = 2_000_000

# The unit of cost is the time that encoding one byte of plain text takes.
_BYTES_PER_MESSAGE = 200
_BYTES_PER_ID = 20
_OFFSETS_FACTOR = 40

# Huge inputs have one thread of their own, so they delay no others and use memory one at a time.
# Threads start on first use.
_large_pool = ThreadPoolExecutor(2, "tokenize")
_huge_pool = ThreadPoolExecutor(1, "tokenize-huge")


class LocalSource(TokenSource):
    is_local = True

    def __init__(self, tokenizer: TextTokenizer) -> None:
        self.tokenizer = tokenizer
        self.lacks_chat_format = tokenizer.renderer is None
        self.identity = id(tokenizer)
        self.only_estimates_chats = not tokenizer.vocabulary.takes_templates

    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized:
        # `count` skips this check, because generation ignores these options.
        if self.tokenizer.style.engine == "llamacpp" and isinstance(query, ChatQuery):
            check_for_llamacpp(query)
        return await _run(self._cost(query), self.tokenizer.tokenize, query, model)

    async def count(self, query: Query, model: str, headers: Headers) -> Tokenized:
        return await _run(self._cost(query), self.tokenizer.count, query, model)

    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str:
        return await _run(len(tokens) * _BYTES_PER_ID, self.tokenizer.detokenize, tokens, skip_special_tokens)

    async def pieces(self, tokens: list[int], model: str, headers: Headers) -> list[bytes]:
        return await _run(len(tokens) * _BYTES_PER_ID, self.tokenizer.pieces, tokens)

    async def text_size(self, tokens: list[int]) -> int:
        return await _run(len(tokens) * _BYTES_PER_ID, self.tokenizer.text_size, tokens)

    async def info(self, model: str, headers: Headers) -> dict[str, Any]:
        return self.tokenizer.info()

    async def offsets(self, text: str, add_special_tokens: bool) -> Offsets:
        cost = len(text) * _OFFSETS_FACTOR
        return await _run(cost, self.tokenizer.offsets, text, add_special_tokens)

    async def check_ids(self, tokens: list[int], param: str) -> None:
        await _run(len(tokens) * _BYTES_PER_ID, self.tokenizer.check_ids, tokens, param)

    def _cost(self, query: Query) -> int:
        if isinstance(query, PromptQuery):
            size = len(query.prompt) if query.prompt.isascii() else 3 * len(query.prompt)
        else:
            size = query.size + len(query.messages) * _BYTES_PER_MESSAGE
        # A slow vocabulary leaves the event loop sooner, but needs no more memory.
        return max(size, min(size * self.tokenizer.vocabulary.relative_cost, HUGE_BYTES))


async def _run(cost: int, work: Callable[..., T], *arguments: object) -> T:
    """Cancelling drops work that has not begun."""
    if cost <= INLINE_BYTES:
        try:
            return run_with_budget(work, *arguments)
        except OverBudgetError:
            pass
    pool = _huge_pool if cost > HUGE_BYTES else _large_pool
    return await asyncio.get_running_loop().run_in_executor(pool, work, *arguments)
