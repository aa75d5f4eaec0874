"""A neutral conversation, written as the `system` and `messages` that Claude accepts."""

from base64 import b64decode
from typing import Any, TypeAlias

from gateway.core.chat import Document, Image, Message, Part, Reasoning, Text, ToolCall, ToolResult
from gateway.core.errors import invalid_request, unsupported
from gateway.protocols.anthropic.answer import parse_arguments
from gateway.protocols.anthropic.ids import valid_id

Block: TypeAlias = dict[str, Any]
Turn: TypeAlias = dict[str, Any]


def write_turns(messages: list[Message]) -> tuple[list[Block], list[Turn]]:
    """The system blocks, and turns that alternate."""
    writer = _BlockWriter()
    system: list[Block] = []
    turns: list[Turn] = []
    for message in messages:
        blocks = writer.write_all(message.parts)
        if message.role == "system":
            if any(block["type"] != "text" for block in blocks):
                raise unsupported("Claude takes only text in a system message.", "messages")
            system += blocks
        elif turns and turns[-1]["role"] == message.role:
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": message.role, "content": blocks})
    for turn in turns:
        _put_in_order(turn["content"])
    if not turns or (turns[-1]["role"] == "assistant" and messages[-1].role == "user"):
        # Leaving out an empty last turn would have Claude continue its previous answer.
        raise invalid_request("Claude needs a last user message that is not empty.", "messages")
    if turns[-1]["role"] == "assistant" and "text" in (last := turns[-1]["content"][-1]):
        last["text"] = last["text"].rstrip()  # A prefill may not end in white space.
    return system, turns


def _put_in_order(blocks: list[Block]) -> None:
    """Results must lead their turn, and a turn that has thinking must begin with some."""
    blocks.sort(key=lambda block: block["type"] != "tool_result")
    thoughts = (index for index, block in enumerate(blocks) if block["type"].endswith("thinking"))
    if first := next(thoughts, 0):
        blocks.insert(0, blocks.pop(first))


class _BlockWriter:
    """Claude wants ids unique over the conversation, while some engines number each turn's calls anew."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._latest: dict[str, str] = {}

    def write_all(self, parts: list[Part] | list[Text | Image | Document]) -> list[Block]:
        blocks = []
        for part in parts:
            if block := self._write(part):
                blocks.append(block)
            # The mark of a part that was left out falls to the one before it.
            cache = None if isinstance(part, Reasoning) else part.cache
            if cache and blocks and not blocks[-1]["type"].endswith("thinking"):
                blocks[-1]["cache_control"] = cache
        return blocks

    def _write(self, part: Part) -> Block | None:
        match part:
            case Text():
                return {"type": "text", "text": part.text} if part.text.strip() else None
            case Reasoning():
                return _thinking(part)
            case ToolCall():
                return self._call(part)
            case ToolResult():
                return self._result(part)
            case Image():
                return {"type": "image", "source": _source(part)}
            case Document():
                return _document(part)

    def _call(self, call: ToolCall) -> Block:
        arguments = parse_arguments(call.arguments)
        if arguments is None:
            message = f"The arguments of the tool call {call.id[:80]!r} must be a JSON object."
            raise invalid_request(message, "messages")
        id = valid_id(call.id)
        while id in self._taken:
            id = f"{id}_{len(self._taken)}"
        self._taken.add(id)
        self._latest[call.id] = id
        return {"type": "tool_use", "id": id, "name": call.name, "input": arguments}

    def _result(self, result: ToolResult) -> Block:
        id = self._latest.get(result.call_id) or valid_id(result.call_id)
        block: Block = {"type": "tool_result", "tool_use_id": id}
        if content := self.write_all(result.content):
            block["content"] = content
        for inner in content:  # A mark is allowed on the result, and not inside it.
            if "cache_control" in inner:
                block["cache_control"] = inner.pop("cache_control")
        if result.is_error:
            block["is_error"] = True
        return block


def _thinking(reasoning: Reasoning) -> Block | None:
    signature = reasoning.signature
    if signature is None or signature.issuer != "anthropic":
        return None
    if reasoning.redacted:
        return {"type": "redacted_thinking", "data": signature.value}
    return {"type": "thinking", "thinking": reasoning.text, "signature": signature.value}


def _source(part: Image | Document) -> dict[str, Any]:
    if part.data is None:
        return {"type": "url", "url": part.url}
    media_type = "image/jpeg" if part.media_type == "image/jpg" else part.media_type
    return {"type": "base64", "media_type": media_type or "application/pdf", "data": part.data}


def _document(document: Document) -> Block:
    if document.data is not None and (document.media_type or "").startswith("text/"):
        try:
            source = {"type": "text", "media_type": "text/plain", "data": b64decode(document.data).decode()}
        except ValueError:
            raise invalid_request("A text file must be UTF-8, encoded as base64.", "messages") from None
    else:
        source = _source(document)
    return {"type": "document", "source": source} | ({"title": document.name} if document.name else {})
