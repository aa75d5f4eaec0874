"""The one interface to every source of tokens, local or remote."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from gateway.core.batch import map_bounded
from gateway.core.errors import unsupported
from gateway.core.tokens import Query, Tokenized
from gateway.tokenization.offsets import Offsets

Headers = Mapping[str, str]
"""The few client headers that may go upstream, with lower-case names."""

SOURCE_HEADER = "x-gateway-token-source"


class TokenSource(ABC):
    """Calls are not retried, and failures are `GatewayError`s. `model` is the backend's name for it."""

    is_local = False
    """It needs no network, so it is cheap enough to ask before every generation."""
    only_estimates_chats = False
    """It never has a chat template (`characters`, `tiktoken:`), so the operator expects estimates."""
    lacks_chat_format = False
    """Its ids for a chat are those of a mere transcript."""
    identity: object = None
    """A JSON value. Sources with the same identity give the same answers, and remote ones share a cache."""
    calls = 0
    """How many times this object has asked a server. An answer from the cache does not count."""

    @abstractmethod
    async def tokenize(self, query: Query, model: str, headers: Headers) -> Tokenized: ...

    async def count(self, query: Query, model: str, headers: Headers) -> Tokenized:
        """Like `tokenize`, but the ids may be left out."""
        return await self.tokenize(query, model, headers)

    async def render(self, query: Query, model: str, headers: Headers) -> Tokenized:
        """Like `tokenize`, but with the `features` of any images."""
        return await self.tokenize(query, model, headers)

    @abstractmethod
    async def detokenize(
        self, tokens: list[int], skip_special_tokens: bool, model: str, headers: Headers
    ) -> str: ...

    async def text_size(self, tokens: list[int]) -> int:
        """The bytes that `detokenize` would return, as far as that is known without a call."""
        return len(tokens)

    async def pieces(self, tokens: list[int], model: str, headers: Headers) -> list[bytes]:
        """Each token's own bytes. A remote source gives U+FFFD for a part of a character."""
        distinct = list(dict.fromkeys(tokens))
        texts = await map_bounded(lambda token: self.detokenize([token], False, model, headers), distinct)
        text_of = dict(zip(distinct, texts, strict=True))
        return [text_of[token].encode() for token in tokens]

    async def info(self, model: str, headers: Headers) -> dict[str, Any]:
        """Special tokens and the chat template, as vLLM's `/tokenizer_info` gives them."""
        raise unsupported("This model's tokenizer does not describe itself. Set a local `tokenizer` on it.")

    async def origins(self, model: str) -> list[str]:
        """The paths or repositories that an engine loaded this model's tokenizer from, the surest first."""
        return []

    async def offsets(self, text: str, add_special_tokens: bool) -> Offsets:
        raise unsupported("Token offsets need a local `tokenizer` on this model.")

    async def check_ids(self, tokens: list[int], param: str) -> None:  # noqa: B027
        """Refuse ids outside the vocabulary, if that can be seen without a call."""

    async def close(self) -> None:  # noqa: B027
        """Free any connection of its own."""
