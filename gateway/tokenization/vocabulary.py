"""The interface of a vocabulary, which turns text into ids and back and knows nothing about chats."""

import re
from abc import ABC, abstractmethod
from array import array
from typing import Any

from gateway.core.errors import GatewayError, invalid_request
from gateway.core.tokens import Encoded
from gateway.tokenization.offsets import Offsets, character_spans
from gateway.tokenization.stream import ByteDecoder, TokenDecoder


class IdArray(array):  # type: ignore[type-arg]
    ids = property(array.tolist)


class Vocabulary(ABC):
    eos_token_ids: frozenset[int] = frozenset()
    special_ids: frozenset[int] = frozenset()
    is_exact = True
    takes_templates = False
    max_unbroken = 2**20
    """The most characters that are encoded in one call, which takes up to 200 bytes for each."""
    relative_cost = 1
    """How many times longer it takes to encode a text than a tokenizer.json does."""
    boundary: re.Pattern[str] | None = None
    """Finds places where a text can always be cut with no effect on its ids."""

    @abstractmethod
    def encode(self, text: str) -> Encoded:
        """Adds no special tokens. Raises `not_unicode()` for a lone surrogate."""

    @abstractmethod
    def has(self, token: int) -> bool: ...

    @abstractmethod
    def piece(self, token: int) -> bytes: ...

    @abstractmethod
    def info(self) -> dict[str, Any]:
        """The answer to `/tokenizer_info`, without the chat template."""

    def encode_literally(self, text: str) -> Encoded:
        """Like `encode`, but the spelling of a special token stays text."""
        return self.encode(text)

    def special_id(self, text: str) -> int | None:
        """The id of the special token with this spelling."""
        return None

    def affixes(self) -> tuple[list[int], list[int]]:
        """The ids that `add_special_tokens` puts before a text, and those that it puts after."""
        return [], []

    def decode(self, tokens: list[int], skip_special_tokens: bool = False) -> str:
        hidden, data = self.special_ids if skip_special_tokens else (), bytearray()
        for token in tokens:  # `join` would need 80 bytes for each token.
            data += b"" if token in hidden else self.piece(token)
        return data.decode(errors="replace")

    def token_str(self, token: int) -> str:
        return self.piece(token).decode(errors="replace")

    def token_decoder(self) -> TokenDecoder:
        return ByteDecoder(self.piece)

    def offsets(self, text: str, tokens: list[int], affixes: tuple[list[int], list[int]]) -> Offsets:
        """`tokens` are those of `text`, without the affixes."""
        return Offsets(tokens, character_spans(map(self.piece, tokens)))


def not_unicode() -> GatewayError:
    return invalid_request("The text is not valid Unicode: it has a lone surrogate.")


def check_unicode(text: str) -> str:
    try:
        if not text.isascii():
            text.encode()
    except UnicodeEncodeError:
        raise not_unicode() from None
    return text
