"""The neutral form of a chat, which client APIs are translated to and backend APIs from.

A translator never alters these values, because a retry translates them again.
"""

from typing import Any, Literal, TypeAlias

from msgspec import Struct

from gateway.core.usage import Usage

CacheControl: TypeAlias = dict[str, Any]
"""Anthropic's `cache_control`: the prompt up to and including this part may be cached."""

Issuer: TypeAlias = Literal["anthropic", "gemini", "vertex", "bedrock", "chat", "responses"]
"""The provider that can verify a signature. For Claude it is `anthropic` on every host. `chat` and
`responses` stand for any server of those APIs, and the signature's value names the model."""

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")

ToolMode: TypeAlias = Literal["auto", "required", "none"]
FinishReason: TypeAlias = Literal["stop", "length", "tool_calls", "content_filter"]


class Signature(Struct, frozen=True):
    """A provider's signature on reasoning. It is sent back unchanged, and only to its issuer."""

    issuer: Issuer
    value: str


class Text(Struct):
    text: str
    cache: CacheControl | None = None


class Media(Struct):
    """Base64 `data` with its `media_type`, or a `url` that only the backend ever fetches."""

    data: str | None = None
    media_type: str | None = None
    url: str | None = None


class Image(Media):
    detail: str | None = None
    cache: CacheControl | None = None


class Document(Media):
    name: str | None = None
    cache: CacheControl | None = None


class Reasoning(Struct):
    text: str = ""
    signature: Signature | None = None
    redacted: bool = False
    """The provider hid the text, and the signature's value is the encrypted block."""


class ToolCall(Struct):
    id: str
    name: str
    arguments: str
    """A JSON object, as text."""
    signature: Signature | None = None
    cache: CacheControl | None = None


class ToolResult(Struct):
    call_id: str
    content: list[Text | Image | Document]
    is_error: bool = False
    cache: CacheControl | None = None


Part: TypeAlias = Text | Image | Document | Reasoning | ToolCall | ToolResult


class Message(Struct):
    """One turn. Tool results are parts of a user turn."""

    role: Literal["system", "user", "assistant"]
    parts: list[Part]


class Tool(Struct):
    name: str
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = None
    cache: CacheControl | None = None


class ToolChoice(Struct):
    mode: ToolMode
    name: str | None = None
    """With `required`, the one tool to call."""


class Thinking(Struct):
    """How much to reason. Some APIs give an effort, and others a token budget."""

    enabled: bool = True
    effort: str | None = None
    budget_tokens: int | None = None


class JsonOutput(Struct):
    """The answer must be JSON, and match `schema` if there is one."""

    schema: dict[str, Any] | None = None
    name: str | None = None
    strict: bool | None = None


class Chat(Struct, kw_only=True):
    messages: list[Message]
    tools: list[Tool] = []
    tool_choice: ToolChoice | None = None
    parallel_tool_calls: bool | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    stop: list[str] = []
    thinking: Thinking | None = None
    output: JsonOutput | None = None
    user: str | None = None
    cache_key: str | None = None
    """OpenAI's `prompt_cache_key`."""
    cache_salt: str | None = None
    prefill: bool = False
    """The last message is the assistant's, and the answer continues it."""


class Answer(Struct):
    id: str
    model: str
    parts: list[Text | Reasoning | ToolCall]
    finish: FinishReason
    stop_sequence: str | None = None
    usage: Usage | None = None
