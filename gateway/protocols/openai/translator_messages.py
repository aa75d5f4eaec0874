"""A neutral conversation, written as the `messages` of a chat completion."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from gateway.core.chat import Document, Image, Message, Part, Reasoning, Text, ToolCall, ToolResult
from gateway.core.errors import unsupported
from gateway.protocols.openai.values import data_url


def write_messages(messages: list[Message], reasoning_fields: Sequence[str]) -> list[dict[str, Any]]:
    # Many chat templates read one opening system message, and drop or refuse a second.
    opening = list(takewhile(lambda message: message.role == "system", messages))
    written = _write_system([part for message in opening for part in message.parts])
    for message in messages[len(opening) :]:
        if message.role == "user":
            written += _write_user(message.parts)
        elif message.role == "assistant":
            written.append(_write_assistant(message.parts, reasoning_fields))
        else:
            written += _write_system(message.parts)
    return written


def _text_of(parts: Sequence[Part], separator: str = "\n") -> str:
    return separator.join([part.text for part in parts if isinstance(part, Text) and part.text])


def _write_system(parts: list[Part]) -> list[dict[str, Any]]:
    text = _text_of(parts, "\n\n")
    return [{"role": "system", "content": text}] if text else []


def _write_assistant(parts: list[Part], reasoning_fields: Sequence[str]) -> dict[str, Any]:
    calls = [_write_call(part) for part in parts if isinstance(part, ToolCall)]
    message: dict[str, Any] = {"role": "assistant", "content": _text_of(parts) or (None if calls else "")}
    if reasoning := "\n".join([part.text for part in parts if isinstance(part, Reasoning) and part.text]):
        message |= dict.fromkeys(reasoning_fields, reasoning)
    if calls:
        message["tool_calls"] = calls
    return message


def _write_call(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def _write_user(parts: list[Part]) -> list[dict[str, Any]]:
    """Tool messages must directly follow their calls and hold only text, so their images come after them."""
    written = []
    content: list[Text | Image | Document] = []
    for part in parts:
        if isinstance(part, ToolResult):
            attached = [inner for inner in part.content if not isinstance(inner, Text)]
            written.append(_write_result(part, bool(attached)))
            if attached:
                content += [Text(f"Attached to the result of tool call {part.call_id}:"), *attached]
        elif isinstance(part, (Text, Image, Document)):
            content.append(part)
    if content or not written:
        written.append({"role": "user", "content": _write_content(content)})
    return written


def _write_result(result: ToolResult, has_attachments: bool) -> dict[str, Any]:
    text = _text_of(result.content) or ("The result is attached below." if has_attachments else "")
    if result.is_error and text[:5].lower() != "error":
        text = f"Error: {text}"
    return {"role": "tool", "tool_call_id": result.call_id, "content": text}


def _write_content(parts: list[Text | Image | Document]) -> str | list[dict[str, Any]]:
    if not parts or (len(parts) == 1 and isinstance(parts[0], Text)):
        return _text_of(parts)
    return [_write_part(part) for part in parts]


def _write_part(part: Text | Image | Document) -> dict[str, Any]:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        image = {"url": part.url or data_url(part)}
        if part.detail in ("low", "high"):  # Engines refuse "original", and "auto" is the default.
            image["detail"] = part.detail
        return {"type": "image_url", "image_url": image}
    if part.url:
        raise unsupported("This model's backend takes no document by URL. Send the file's data instead.")
    return {"type": "file", "file": {"filename": part.name or "document.pdf", "file_data": data_url(part)}}
