"""Queries to a tokenizer and its results, whatever the source."""

from array import array
from collections.abc import Iterable
from typing import Any, Literal, Protocol, TypeAlias

from msgspec import Struct

Origin: TypeAlias = Literal["engine", "provider", "local", "estimate"]
"""Where a count came from. Clients see it as `x-gateway-token-source`."""

ID_BYTES = 8


def pack_ids(ids: Iterable[int]) -> bytes:
    """Ids as 64-bit integers, which can be hashed with no Python object for each."""
    return array("q", ids).tobytes()


class Encoded(Protocol):
    """Token ids that can be counted without making a Python object of each."""

    def __len__(self) -> int: ...

    @property
    def ids(self) -> list[int]: ...


class Segment(Struct):
    """A run of a prompt's tokens."""

    encoded: Encoded
    key: int | None = None
    """Set if later prompts may repeat it. Segments with the same key have the same ids."""
    salt: str = ""
    """Identifies the image that the ids stand for, because an engine's cache tells images apart."""


class PromptQuery(Struct, kw_only=True):
    """One text to tokenize. A batch is several queries."""

    prompt: str
    add_special_tokens: bool | None = None
    """None means that the caller left it out, and so true."""
    return_token_strs: bool = False


class ChatQuery(Struct, kw_only=True):
    """A conversation in OpenAI's chat format, with vLLM's options.

    An option that is None was left out. With all left out, the answer is what generation would see.
    """

    messages: list[dict[str, Any]]
    tools: list[dict[str, Any]] | None = None
    add_special_tokens: bool | None = None
    add_generation_prompt: bool | None = None
    continue_final_message: bool | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    return_token_strs: bool = False
    extra: dict[str, Any] = {}
    """The request's other fields, some of which shape the prompt: `reasoning_effort`, `tool_choice`,
    `documents`, `response_format`, `chat_template`."""
    size: int = 0
    """The bytes of the request, as a measure of what work on it costs."""
    is_stand_in: bool = False
    """The engine gets this conversation in another API and makes its own chat of it, which may differ."""


Query: TypeAlias = PromptQuery | ChatQuery


class Tokenized(Struct, kw_only=True):
    """What a source knows about a query. None marks what it does not."""

    count: int
    origin: Origin
    tokens: list[int] | None = None
    token_strs: list[str] | None = None
    segments: list[Segment] | None = None
    """The ids, from a local tokenizer's count. None if the ids of some media are missing."""
    max_model_len: int | None = None
    features: dict[str, Any] | None = None
    """vLLM's description of the images in a rendered prompt."""
    provider_answer: bytes | None = None
    """The answer as it came, when a count request was relayed to a provider in the client's own API."""
