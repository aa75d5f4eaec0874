"""Writes a neutral chat as a Messages request."""

from base64 import b64decode
from collections.abc import Sequence

from gateway.core.chat import Chat, Document, Image, Part, Reasoning, Text, Tool, ToolCall, ToolResult
from gateway.core.errors import invalid_request
from gateway.protocols import schemas
from gateway.protocols.anthropic.ids import valid_id
from gateway.protocols.anthropic.thinking import (
    write_effort,
    write_max_tokens,
    write_sampling,
    write_thinking,
)
from gateway.protocols.turns import UniqueIds, system_text, write_turns
from gateway.protocols.values import Json, arguments_of, hashed, required_schema

_MAX_USER = 256


def write_request(chat: Chat, model: str, stream: bool) -> Json:
    writer = _BlockWriter()
    system = writer.write_all(system_text(chat.messages))
    turns = write_turns(chat.messages, lambda message: writer.write_all(message.parts))
    for turn in turns:
        _sort_blocks(turn["content"])
    thinking = write_thinking(chat, turns)
    optional = {
        "system": system,
        "tools": [_tool(tool) for tool in chat.tools],
        "tool_choice": _tool_choice(chat),
        "stop_sequences": chat.stop,
        "thinking": thinking,
        "output_config": _output_config(chat),
        "metadata": chat.user and {"user_id": _user_id(chat.user)},
        "stream": stream,
    }
    body = {"model": model, "max_tokens": write_max_tokens(chat), "messages": turns}
    return body | {name: value for name, value in optional.items() if value} | write_sampling(chat, thinking)


def _user_id(user: str) -> str:
    """Anthropic refuses one that looks like an email address."""
    return hashed(user) if "@" in user or len(user) > _MAX_USER else user


def _tool(tool: Tool) -> Json:
    schema = schemas.with_object_root(tool.parameters or {"properties": {}})
    schema = schema if "type" in schema else {"type": "object", **schema}
    optional = {"description": tool.description, "strict": tool.strict, "cache_control": tool.cache}
    return {
        "name": tool.name,
        "input_schema": schemas.for_claude(schema) if tool.strict else schema,
        **{name: value for name, value in optional.items() if value},
    }


def _tool_choice(chat: Chat) -> Json | None:
    choice, one_at_a_time = chat.tool_choice, chat.parallel_tool_calls is False
    mode = choice.mode if choice else "auto"
    if mode != "required" and not (chat.tools and (choice or one_at_a_time)):
        return None
    written: Json = {"type": "any" if mode == "required" else mode}
    if choice and choice.name:
        written = {"type": "tool", "name": choice.name}
    if one_at_a_time and mode != "none":
        written["disable_parallel_tool_use"] = True
    return written


def _output_config(chat: Chat) -> Json:
    config: Json = {}
    if effort := write_effort(chat):
        config["effort"] = effort
    if chat.output:
        schema = schemas.for_claude(required_schema(chat.output, "Claude"))
        config["format"] = {"type": "json_schema", "schema": schema}
    return config


def _sort_blocks(blocks: list[Json]) -> None:
    """Claude requires tool results first in a user turn, and a thinking block first in its own turn."""
    blocks.sort(key=lambda block: block["type"] != "tool_result")
    thoughts = (index for index, block in enumerate(blocks) if block["type"].endswith("thinking"))
    if first := next(thoughts, 0):
        blocks.insert(0, blocks.pop(first))


class _BlockWriter:
    def __init__(self) -> None:
        self._ids = UniqueIds(valid_id)

    def write_all(self, parts: Sequence[Part]) -> list[Json]:
        blocks = []
        for part in parts:
            if block := self._write(part):
                blocks.append(block)
            # If the part was left out, its `cache_control` moves to the previous block.
            cache = None if isinstance(part, Reasoning) else part.cache
            if cache and blocks and not blocks[-1]["type"].endswith("thinking"):
                blocks[-1]["cache_control"] = cache
        return blocks

    def _write(self, part: Part) -> Json | None:
        match part:
            case Text():
                return {"type": "text", "text": part.text} if part.text.strip() else None
            case Reasoning():
                return _thinking(part)
            case ToolCall():
                id = self._ids.new(part.id)
                return {"type": "tool_use", "id": id, "name": part.name, "input": arguments_of(part)}
            case ToolResult():
                return self._result(part)
            case Image():
                return {"type": "image", "source": _source(part)}
            case Document():
                return _document(part)

    def _result(self, result: ToolResult) -> Json:
        block: Json = {"type": "tool_result", "tool_use_id": self._ids.latest(result.call_id)}
        if content := self.write_all(result.content):
            block["content"] = content
        for inner in content:  # `cache_control` is allowed on the result, but not inside it.
            if "cache_control" in inner:
                block["cache_control"] = inner.pop("cache_control")
        if result.is_error:
            block["is_error"] = True
        return block


def _thinking(reasoning: Reasoning) -> Json | None:
    signature = reasoning.signature
    if signature is None or signature.issuer != "anthropic":
        return None
    if reasoning.redacted:
        return {"type": "redacted_thinking", "data": signature.value}
    return {"type": "thinking", "thinking": reasoning.text, "signature": signature.value}


def _source(part: Image | Document) -> Json:
    if part.data is None:
        return {"type": "url", "url": part.url}
    media_type = "image/jpeg" if part.media_type == "image/jpg" else part.media_type
    return {"type": "base64", "media_type": media_type or "application/pdf", "data": part.data}


def _document(document: Document) -> Json:
    if document.data is not None and (document.media_type or "").startswith("text/"):
        try:
            source = {"type": "text", "media_type": "text/plain", "data": b64decode(document.data).decode()}
        except ValueError:
            raise invalid_request("A text file must be UTF-8, encoded as base64.", "messages") from None
    else:
        source = _source(document)
    return {"type": "document", "source": source} | ({"title": document.name} if document.name else {})
