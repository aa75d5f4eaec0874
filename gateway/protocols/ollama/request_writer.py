"""Writes a neutral chat as an `/api/chat` request."""

from typing import Any

from gateway.core.chat import (
    Chat,
    Document,
    Image,
    Message,
    Part,
    Reasoning,
    Text,
    Thinking,
    Tool,
    ToolCall,
    ToolResult,
)
from gateway.core.errors import unsupported
from gateway.protocols.openai.request_writer import sampling_settings
from gateway.protocols.values import Json, arguments_of, common_effort, positive_maximum, without_none

NO_TRUNCATION = {"truncate": False, "shift": False}
"""Without these, Ollama drops the start of a prompt that does not fit, and answers 200."""

MAX_TOKENS_PATHS = (("options", "num_predict"),)


def write_request(chat: Chat, model: str, stream: bool) -> Json:
    return without_none(
        model=model,
        messages=_messages(chat.messages),
        tools=_tools(chat),
        format=chat.output and (chat.output.schema or "json"),
        think=chat.thinking and _think(chat.thinking),
        options=_options(chat),
        stream=stream,
        **NO_TRUNCATION,
    )


def _messages(messages: list[Message]) -> list[Json]:
    written: list[Json] = []
    tool_names: dict[str, str] = {}
    for message in messages:
        results = [part for part in message.parts if isinstance(part, ToolResult)]
        for result in results:
            call = without_none(tool_call_id=result.call_id, tool_name=tool_names.get(result.call_id))
            failure = [Text("Error:")] if result.is_error else []  # Ollama has no field for it.
            written.append(_message("tool", [*failure, *result.content]) | call)
        if len(results) < len(message.parts) or not results:
            written.append(_message(message.role, message.parts))
        tool_names |= {part.id: part.name for part in message.parts if isinstance(part, ToolCall)}
    return written


def _message(role: str, parts: list[Part]) -> Json:
    texts, thoughts, images, calls = [], [], [], []
    for part in parts:
        if isinstance(part, Text):
            texts.append(part.text)
        elif isinstance(part, Reasoning) and part.signature is None:
            thoughts.append(part.text)
        elif isinstance(part, ToolCall):
            calls.append({"id": part.id, "function": {"name": part.name, "arguments": arguments_of(part)}})
        elif isinstance(part, Image):
            if part.data is None:
                raise unsupported("Ollama takes an image as base64 data, not as a URL.", "messages")
            images.append(part.data)
        elif isinstance(part, Document):
            raise unsupported("Ollama takes no documents.", "messages")
    return without_none(
        role=role,
        content="\n".join(texts),
        thinking="\n".join(thoughts) or None,
        images=images or None,
        tool_calls=calls or None,
    )


def _tools(chat: Chat) -> list[Json] | None:
    mode = chat.tool_choice.mode if chat.tool_choice else "auto"
    if mode == "required":
        raise unsupported("Ollama cannot be made to call a tool. Use auto or none.", "tool_choice")
    return [_tool(tool) for tool in chat.tools] if chat.tools and mode == "auto" else None


def _tool(tool: Tool) -> Json:
    function = without_none(name=tool.name, description=tool.description, parameters=_schema(tool.parameters))
    return {"type": "function", "function": function}


def _schema(schema: Any) -> Any:
    """Replace boolean subschemas, which Ollama cannot parse in `properties` and `anyOf`."""
    if not isinstance(schema, dict):
        return {} if schema is True else schema
    inner: Json = {}
    if isinstance(properties := schema.get("properties"), dict):
        inner["properties"] = {name: _schema(each) for name, each in properties.items() if each is not False}
    if isinstance(alternatives := schema.get("anyOf"), list):
        inner["anyOf"] = [_schema(value) for value in alternatives if value is not False]
    return schema | inner


def _think(thinking: Thinking) -> bool | str:
    if thinking.enabled and thinking.effort:
        return common_effort(thinking.effort)
    return thinking.enabled


def _options(chat: Chat) -> Json:
    return without_none(
        num_predict=positive_maximum(chat.max_tokens), top_k=chat.top_k, **sampling_settings(chat)
    )
