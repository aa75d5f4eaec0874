"""Shortens tool names for backends that allow only 64 characters, and restores them."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec.structs import replace

from gateway.core.chat import Chat, Message, Tool, ToolCall, ToolChoice
from gateway.protocols.values import hashed

T = TypeVar("T")

MAX_NAME = 64
_HEAD, _DIGEST = 20, 8
_TAIL = MAX_NAME - _HEAD - _DIGEST - 2


def short_names(chat: Chat) -> dict[str, str]:
    """Maps each long name to its short form, including tools that appear only in the history."""
    names = [tool.name for tool in chat.tools]
    names += [part.name for message in chat.messages for part in message.parts if isinstance(part, ToolCall)]
    return {name: _shortened(name) for name in set(names) if len(name) > MAX_NAME}


def _shortened(name: str) -> str:
    """Replace the middle with a hash, since the end of an MCP tool's name says what it does."""
    return f"{name[:_HEAD]}_{hashed(name)[:_DIGEST]}_{name[-_TAIL:]}"


def with_short_names(chat: Chat) -> Chat:
    if not (names := short_names(chat)):
        return chat
    return replace(
        chat,
        messages=[Message(message.role, renamed(message.parts, names)) for message in chat.messages],
        tools=renamed(chat.tools, names),
        tool_choice=_renamed(chat.tool_choice, names),
    )


def renamed(values: Iterable[T], names: Mapping[str, str]) -> list[T]:
    return [_renamed(value, names) for value in values]


def _renamed(value: T, names: Mapping[str, str]) -> T:
    if isinstance(value, (Tool, ToolChoice, ToolCall)) and (name := names.get(value.name or "")):
        return replace(value, name=name)
    return value
