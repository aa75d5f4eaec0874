"""The renderers' interface, and the checks and accessors for a chat request that they share."""

import json
from abc import ABC, abstractmethod
from typing import Any, TypeAlias

from msgspec import Struct

from gateway.core.errors import GatewayError, invalid_request
from gateway.core.tokens import ChatQuery, Segment
from gateway.tokenization.images.processors import ImageProcessor

Json: TypeAlias = dict[str, Any]


class LiteralText(str):
    """A text in which the spelling of a special token stays text."""

    __slots__ = ()


Part: TypeAlias = str | Segment


class RenderedChat(Struct):
    parts: list[Part]
    """Texts that the engine encodes separately, and ids."""
    exact: bool = True
    takes_special_tokens: bool | None = None
    """Whether the tokenizer's own are added, for a format that does not leave it to the request."""
    may_be_truncated: bool = True
    has_ids: bool = True
    """False if the parts only stand in for the prompt, or an image's size is a guess."""
    left_out: list[Json] = []
    """The images, sounds and files that the parts lack."""


class NotReproducedError(Exception):
    """The engine may serve this chat, but what it makes of it is not known here."""


class Renderer(ABC):
    """One model's chat format on one engine. Any thread may use it."""

    chat_template: str | dict[str, str] | None = None
    image_processor: ImageProcessor | None = None
    is_exact = True

    @abstractmethod
    def render(self, query: ChatQuery) -> RenderedChat:
        """The chat has no media, except for parts of the type `image` if there is an `image_processor`.

        Each of those becomes the processor's placeholder. A chat that the engine would refuse may raise a
        `GatewayError`.
        """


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
    """Only for a chat whose final message is to be continued."""
    if query.continue_final_message and query.add_generation_prompt is not False:
        message = "continue_final_message needs add_generation_prompt: false."
        raise invalid_request(message, "continue_final_message")


def require_messages(query: ChatQuery) -> None:
    if not query.messages:
        raise invalid_request("messages must hold at least one message.", "messages")


def refused_by(renderer: str, cause: str, param: str = "messages") -> GatewayError:
    """The cause may quote the request, so it is shortened and its lone surrogates are replaced."""
    cause = cause[:500].encode(errors="replace").decode()
    return invalid_request(f"{renderer} refused this request: {cause}", param)


def text_of(part: Json, fields: dict[str, str]) -> str:
    """The text of a content part. `fields` says where each type that the engine accepts keeps it."""
    kind = part.get("type")
    if not isinstance(kind, str) or kind not in fields:
        raise invalid_request(f"A content part's type must be one of: {', '.join(fields)}.", "messages")
    text = part.get(fields[kind])
    if not isinstance(text, str):
        raise invalid_request(f"A content part of type {kind} needs a string in {fields[kind]}.", "messages")
    return text


def as_text(value: Any, name: str) -> str:
    if not isinstance(value, str):
        raise invalid_request(f"In messages, {name} must be a string.", "messages")
    return value


def as_list(value: Any, name: str) -> list[Json]:
    if not _are_objects(value := value or []):
        raise invalid_request(f"{name} must be a list of objects.", "messages")
    return list(value)


def function_of(entry: Any, param: str) -> Json:
    """The `function` of a tool (for `param` "tools") or of a tool call (for "messages")."""
    is_function = isinstance(entry, dict) and entry.get("type", "function") == "function"
    function = entry.get("function") if is_function else None
    if not isinstance(function, dict) or not isinstance(function.get("name"), str):
        what = "tool" if param == "tools" else "tool call"
        raise invalid_request(f'Each {what} must have type "function" and a function with a name.', param)
    return function


def tool_calls_of(message: Json) -> list[Json]:
    return as_list(message.get("tool_calls"), "tool_calls")


def parse_arguments(arguments: Any) -> Any:
    try:
        return json.loads(arguments) if isinstance(arguments, str) else arguments
    except (ValueError, RecursionError):
        raise invalid_request("The arguments of a tool call are not valid JSON.", "messages") from None


def _are_objects(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, dict) for item in value)
