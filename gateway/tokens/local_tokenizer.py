"""The library's tokenizer in this process."""

import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Literal, Self, TypeVar

from gateway.text.loading import load_tokenizer
from gateway.text.stream import StreamDetokenizer
from gateway.text.styles import LLAMACPP, SGLANG, VLLM
from gateway.tokens.errors import ConfigurationError, public_errors
from gateway.tokens.local import LocalSource
from gateway.tokens.source import TokenSource
from gateway.tokens.tokenizer import Tokenizer

T = TypeVar("T")

_STYLES = {"vllm": VLLM, "sglang": SGLANG, "llamacpp": LLAMACPP}


class LocalTokenizer(Tokenizer):
    """Make one with `load`. Large inputs are worked on in a thread, so the event loop keeps running."""

    def __init__(self, source: LocalSource) -> None:
        self._source = source

    @classmethod
    def load(
        cls,
        source: str | os.PathLike[str],
        *,
        chat_template: str | os.PathLike[str] | None = None,
        engine: Literal["vllm", "sglang", "llamacpp"] = "vllm",
    ) -> Self:
        """Load a hub id, a folder, a tokenizer.json, `tiktoken:ENCODING` or `characters`. This may download.

        `chat_template` is a file to use instead of the tokenizer's own. Chats render as `engine` does it.
        """
        if engine not in _STYLES:
            raise ConfigurationError(f"engine must be one of {', '.join(_STYLES)}, not {engine!r}.")
        with public_errors():
            tokenizer = load_tokenizer(os.fspath(source), Path(chat_template) if chat_template else None)
        return cls(LocalSource(tokenizer, _STYLES[engine]))

    def detokenize_stream(
        self, prompt_tokens: Sequence[int] = (), skip_special_tokens: bool = True, stop: Sequence[str] = ()
    ) -> StreamDetokenizer:
        """Decode the tokens that follow `prompt_tokens` as they arrive: `push` them, and then `finish`."""
        return self._source.tokenizer.detokenize_stream(prompt_tokens, skip_special_tokens, stop)

    async def healthy(self) -> bool:
        return True

    async def _ask(self, call: Callable[[TokenSource], Awaitable[T]]) -> T:
        with public_errors():
            return await call(self._source)
