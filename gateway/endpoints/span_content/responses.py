"""The span content of OpenAI's Responses API."""

from collections.abc import Iterable
from typing import Any

from gateway.endpoints.span_content.conversation import ConversationContent, Message
from gateway.endpoints.span_content.json_access import Json, as_list, as_object, as_objects, as_text, index_of
from gateway.endpoints.span_content.streams import in_order, merge


class ResponsesContent(ConversationContent):
    non_parameters = ("input", "instructions", "tools")

    def input_messages(self, request: Json) -> Iterable[Message]:
        if instructions := request.get("instructions"):
            yield Message.read("system", instructions)
        if text := as_text(request.get("input")):
            yield Message("user", text)
        yield from map(_item_message, as_objects(request.get("input")))

    def output_messages(self, answer: Json) -> Iterable[Message]:
        if items := list(map(_item_message, as_objects(answer.get("output")))):
            parts = dict(enumerate(part for item in items for part in item.parts.values()))
            calls = [call for item in items for call in item.tool_calls]
            yield Message("assistant", parts=parts, tool_calls=calls).join_text()

    def finish_reason(self, answer: Json) -> Any:
        return as_object(answer.get("incomplete_details")).get("reason") or answer.get("status")

    def assemble(self, events: Iterable[Json]) -> Json:
        """The last event holds the whole response. The items are used only if the stream was cut short."""
        response: Json = {}
        items: dict[int, Json] = {}
        for event in events:
            response = as_object(event.get("response")) or response
            index, delta = index_of(event, "output_index"), as_text(event.get("delta"))
            match event.get("type"):
                case "response.output_item.added" | "response.output_item.done":
                    items[index] = as_object(event.get("item"))
                case "response.function_call_arguments.delta":
                    merge(items.setdefault(index, {}), {"arguments": delta})
                case "response.output_text.delta":
                    item = items.setdefault(index, {})
                    item["content"] = as_objects(item.get("content")) or [{"type": "output_text"}]
                    merge(item["content"][-1], {"text": delta})
        return response if response.get("output") else response | {"output": in_order(items)}


def _item_message(item: Json) -> Message:
    kind = as_text(item.get("type"))
    if kind.endswith("_call"):
        call = {"name": kind} | item | {"id": item.get("call_id") or item.get("id")}
        return Message("assistant", tool_calls=[call])
    if kind.endswith("_call_output"):
        return Message.read("tool", item.get("output"), item.get("call_id")).join_text()
    if kind == "reasoning":
        return Message.read("assistant", as_list(item.get("content")) or item.get("summary"))
    return Message.read(item.get("role"), item.get("content"))
