"""The library's tokenizer in this process."""

import operator
import os
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import Literal, Self, TypeVar

from gateway.counting.local import LocalSource
from gateway.tokenization.loading import load_tokenizer
from gateway.tokenization.source import TokenSource
from gateway.tokenization.stream import StreamDetokenizer
from gateway.tokenization.styles import LLAMACPP, SGLANG, VLLM
from gateway.tokens.errors import ConfigurationError, InvalidInputError, public_errors
from gateway.tokens.tokenizer import Tokenizer

T = TypeVar("T")

_STYLES = {"vllm": VLLM, "sglang": SGLANG, "llamacpp": LLAMACPP}


class TextStream:
    """Turns the token ids of one generation into text, as they arrive."""

    def __init__(self, detokenizer: StreamDetokenizer) -> None:
        self._detokenizer = detokenizer

    @property
    def stopped(self) -> bool:
        """An end-of-sequence token or a stop string was met, so generation can end."""
        return self._detokenizer.stopped

    @property
    def stop_string(self) -> str | None:
        return self._detokenizer.stop_string

    def push(self, ids: Iterable[int]) -> str:
        """The text that these ids add. Text that could be the start of a stop string is held back."""
        return self._detokenizer.push(_ids(ids))

    def finish(self) -> str:
        """Whatever was held back."""
        return self._detokenizer.finish()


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
        """Load a hub id, a folder, a tokenizer.json, a GGUF file, `tiktoken:ENCODING` or `characters`.

        This may download. `chat_template` is a file to use instead of the tokenizer's own. Chats render as
        `engine` does it.
        """
        if not all(isinstance(path, str | os.PathLike) for path in (source, chat_template or "")):
            raise ConfigurationError("source and chat_template must be strings or paths.")
        if not isinstance(engine, str) or engine not in _STYLES:
            raise ConfigurationError(f"engine must be one of {', '.join(_STYLES)}, not {engine!r}.")
        with public_errors():
            template = Path(chat_template) if chat_template else None
            return cls(LocalSource(load_tokenizer(os.fspath(source), template, _STYLES[engine])))

    def detokenize_stream(
        self, prompt_tokens: Sequence[int] = (), skip_special_tokens: bool = True, stop: Sequence[str] = ()
    ) -> TextStream:
        """Decode the tokens that follow `prompt_tokens` as they arrive: `push` them, and then `finish`."""
        stops = list(stop) if isinstance(stop, Iterable) and not isinstance(stop, str) else [stop or ""]
        if not all(isinstance(text, str) for text in stops):
            raise InvalidInputError("stop must be a list of strings.")
        tokenizer = self._source.tokenizer
        return TextStream(tokenizer.detokenize_stream(_ids(prompt_tokens), skip_special_tokens, stops))

    async def healthy(self) -> bool:
        return True

    async def _call(self, call: Callable[[TokenSource], Awaitable[T]]) -> T:
        with public_errors():
            return await call(self._source)


def _ids(tokens: Iterable[int]) -> list[int]:
    """Any kind of integer will do, such as numpy's."""
    try:
        return list(map(operator.index, tokens))
    except TypeError:
        raise InvalidInputError("Token ids must be a list of integers.") from None
