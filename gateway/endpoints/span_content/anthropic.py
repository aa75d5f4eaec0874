"""The span content of Anthropic's Messages API."""

from collections.abc import Iterable
from typing import Any

from gateway.endpoints.span_content.conversation import ConversationContent, Message
from gateway.endpoints.span_content.json_access import Json, as_object, as_objects, as_text, decode, index_of
from gateway.endpoints.span_content.streams import in_order, merge

_TOOL_USE_TYPES = ("tool_use", "server_tool_use", "mcp_tool_use")


class MessagesContent(ConversationContent):
    system = "anthropic"
    non_parameters = ("messages", "system", "tools")

    def input_messages(self, request: Json) -> Iterable[Message]:
        if system := request.get("system"):
            yield Message.read("system", system)
        for message in as_objects(request.get("messages")):
            yield from _split_message(message)

    def output_messages(self, answer: Json) -> Iterable[Message]:
        return map(Message.join_text, _split_message(answer))

    def finish_reason(self, answer: Json) -> Any:
        return answer.get("stop_reason")

    def assemble(self, events: Iterable[Json]) -> Json:
        message: Json = {}
        blocks: dict[int, Json] = {}
        for event in events:
            delta = as_object(event.get("delta"))
            match event.get("type"):
                case "message_start":
                    message = as_object(event.get("message"))
                case "content_block_start":
                    merge(blocks.setdefault(index_of(event), {}), as_object(event.get("content_block")))
                case "content_block_delta":
                    delta.pop("type", None)
                    if "citation" in delta:
                        delta["citations"] = [delta.pop("citation")]
                    merge(blocks.setdefault(index_of(event), {}), delta)
                case "message_delta":
                    merge(message, delta | {"usage": event.get("usage")})
        for block in blocks.values():
            if arguments := as_text(block.pop("partial_json", None)):
                decoded = decode(arguments.encode())
                block["input"] = arguments if decoded is None else decoded
        return message | {"content": in_order(blocks)}


def _split_message(fields: Json) -> Iterable[Message]:
    """Each tool result becomes a message of its own, as in a chat."""
    blocks = as_objects(fields.get("content"))
    results = [block for block in blocks if block.get("type") == "tool_result"]
    for result in results:
        yield Message.read("tool", result.get("content"), result.get("tool_use_id")).join_text()
    message = Message.read(fields.get("role"), fields.get("content"))
    message.parts = dict(enumerate(message.parts.values()))
    message.tool_calls = [block for block in blocks if block.get("type") in _TOOL_USE_TYPES]
    if message.parts or message.tool_calls or not results:
        yield message
