"""The methods that the library's local and remote tokenizers share."""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self, TypeVar, overload

import msgspec

from gateway.core.batch import map_bounded
from gateway.core.tokens import ChatQuery, Origin, PromptQuery, Query
from gateway.tokenization.source import TokenSource
from gateway.tokens.errors import InvalidInputError, UnsupportedError

T = TypeVar("T")

_INTERNAL_FIELDS = ("size", "is_stand_in")
"""The fields of a `ChatQuery` that the gateway sets for itself."""


@dataclass(frozen=True, slots=True)
class TokenizeResult:
    tokens: list[int]
    count: int
    max_model_len: int | None
    """The context window, which only an engine knows."""
    token_strs: list[str] | None
    source: Origin
    """`engine`, `local`, or `estimate` where an engine might see other tokens."""


class Tokenizer(ABC):
    _model = ""

    @overload
    async def tokenize(
        self, prompt: str, *, add_special_tokens: bool | None = None, return_token_strs: bool = False
    ) -> TokenizeResult: ...

    @overload
    async def tokenize(
        self, prompt: list[str], *, add_special_tokens: bool | None = None, return_token_strs: bool = False
    ) -> list[TokenizeResult]: ...

    @overload
    async def tokenize(
        self,
        *,
        messages: list[dict[str, Any]],
        tools: list[dict[str, Any]] | None = None,
        add_special_tokens: bool | None = None,
        add_generation_prompt: bool | None = None,
        continue_final_message: bool | None = None,
        chat_template_kwargs: dict[str, Any] | None = None,
        return_token_strs: bool = False,
    ) -> TokenizeResult: ...

    async def tokenize(
        self, prompt: str | list[str] | None = None, **options: Any
    ) -> TokenizeResult | list[TokenizeResult]:
        """The tokens of a prompt, of each of a list of prompts, or of a chat. The options are vLLM's."""
        options = {name: value for name, value in options.items() if value is not None}
        if (prompt is None) != ("messages" in options):
            raise InvalidInputError("Give either a prompt or messages.")
        if prompt is None:
            return await self._tokenize(_query(ChatQuery, options))
        if isinstance(prompt, list | tuple):
            queries = [_query(PromptQuery, {**options, "prompt": text}) for text in prompt]
            return await map_bounded(self._tokenize, queries)
        return await self._tokenize(_query(PromptQuery, {**options, "prompt": prompt}))

    @overload
    async def detokenize(self, tokens: Sequence[int], *, skip_special_tokens: bool = False) -> str: ...

    @overload
    async def detokenize(
        self, tokens: Sequence[Sequence[int]], *, skip_special_tokens: bool = False
    ) -> list[str]: ...

    async def detokenize(
        self, tokens: Sequence[Any], *, skip_special_tokens: bool = False
    ) -> str | list[str]:
        """The text of a list of ids, or of each of a list of such lists."""

        async def decode(ids: list[int]) -> str:
            return await self._call(
                lambda source: source.detokenize(ids, skip_special_tokens, self._model, {})
            )

        if isinstance(tokens, list | tuple) and tokens and isinstance(tokens[0], list | tuple):
            return await map_bounded(decode, _checked(_as_json(tokens), list[list[int]]))
        return await decode(_checked(_as_json(tokens), list[int]))

    async def info(self) -> dict[str, Any]:
        """Special tokens and the chat template, as vLLM's `/tokenizer_info` gives them."""
        return await self._call(lambda source: source.info(self._model, {}))

    @abstractmethod
    async def healthy(self) -> bool:
        """Whether it can answer now. This is cheap, and never raises."""

    async def close(self) -> None:  # noqa: B027
        """Drop any connections. A later call opens new ones."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @abstractmethod
    async def _call(self, call: Callable[[TokenSource], Awaitable[T]]) -> T:
        """Run a call on the source, and raise its failures as `TokenizerError`s."""

    async def _tokenize(self, query: Query) -> TokenizeResult:
        answer = await self._call(lambda source: source.tokenize(query, self._model, {}))
        if answer.tokens is None:
            raise UnsupportedError("Only an engine can give the tokens of images, audio or files.")
        return TokenizeResult(
            answer.tokens, answer.count, answer.max_model_len, answer.token_strs, answer.origin
        )


def _query(kind: type[Query], fields: dict[str, Any]) -> Query:
    for name in fields:
        if name not in kind.__struct_fields__ or name in _INTERNAL_FIELDS:
            noun = "chat" if kind is ChatQuery else "prompt"
            raise InvalidInputError(f"{name} is not an option for a {noun}.")
    data = _as_json(fields)
    query = _checked(data, kind)
    if isinstance(query, ChatQuery):
        query.size = len(data)
    return query


def _as_json(value: object) -> bytes:
    """Input goes by way of JSON, so that the library accepts exactly what the server would."""
    try:
        # msgspec's encoder would turn bytes into base64 rather than refuse them.
        return json.dumps(value, ensure_ascii=False).encode()
    except UnicodeEncodeError:
        raise InvalidInputError("The text is not valid Unicode: it has a lone surrogate.") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInputError(f"The input is not valid: {error}.") from None


def _checked(data: bytes, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=kind)
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InvalidInputError(f"The input is not valid: {error}.") from None
