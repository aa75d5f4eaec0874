"""The renderers' interface, and the checks and accessors for a chat request that they share."""

import json
from typing import Any, Protocol, TypeAlias

from msgspec import Struct

from gateway.core.errors import invalid_request
from gateway.core.tokens import ChatQuery
from gateway.tokenization.styles import RenderStyle

Json: TypeAlias = dict[str, Any]


class Prompt(Struct):
    """A rendered chat."""

    parts: list[str]
    """Texts that the engine encodes separately."""
    exact: bool = True
    media: int = 0
    """How many images, sounds and files were left out."""


class Renderer(Protocol):
    chat_template: str | dict[str, str]

    def render(self, query: ChatQuery, style: RenderStyle) -> Prompt: ...


def check_chat(query: ChatQuery) -> None:
    if query.continue_final_message and query.add_generation_prompt:
        message = "continue_final_message and add_generation_prompt cannot both be true."
        raise invalid_request(message, "continue_final_message")
    for index, entry in enumerate(query.messages):
        if not isinstance(entry, dict) or not isinstance(entry.get("role"), str):
            raise invalid_request(f"messages[{index}] must be an object with a role.", "messages")
        content = entry.get("content")
        if not isinstance(content, str) and content is not None and not _are_objects(content):
            message = f"messages[{index}].content must be a string or a list of parts."
            raise invalid_request(message, "messages")


def require_generation_prompt_off(query: ChatQuery) -> None:
    if query.continue_final_message and query.add_generation_prompt is not False:
        message = "continue_final_message needs add_generation_prompt: false."
        raise invalid_request(message, "continue_final_message")


def require_messages(query: ChatQuery) -> None:
    if not query.messages:
        raise invalid_request("messages must hold at least one message.", "messages")


def text_of(part: Json, fields: dict[str, str]) -> str:
    """The text of a content part. `fields` says where each type that the engine accepts keeps it."""
    kind = part.get("type")
    if not isinstance(kind, str) or kind not in fields:
        raise invalid_request(f"A content part's type must be one of: {', '.join(fields)}.", "messages")
    text = part.get(fields[kind])
    if not isinstance(text, str):
        raise invalid_request(f"A content part of type {kind} needs a string in {fields[kind]}.", "messages")
    return text


def function_of(entry: Any, param: str) -> Json:
    """The `function` of a tool (for `param` "tools") or of a tool call (for "messages")."""
    is_function = isinstance(entry, dict) and entry.get("type", "function") == "function"
    function = entry.get("function") if is_function else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        what = "tool" if param == "tools" else "tool call"
        raise invalid_request(f'Each {what} must have type "function" and a function with a name.', param)
    return function


def tool_calls_of(message: Json) -> list[Json]:
    calls = message.get("tool_calls") or []
    if not _are_objects(calls):
        raise invalid_request("tool_calls must be a list of objects.", "messages")
    return calls


def parse_arguments(arguments: Any) -> Any:
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        raise invalid_request("The arguments of a tool call are not valid JSON.", "messages") from None


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
