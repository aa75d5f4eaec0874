"""Reads a Responses request into the neutral form."""

from typing import Literal

from gateway.core.chat import Chat, Document, Image, Message, Part, Text, Thinking, ToolCall, ToolResult
from gateway.protocols.fields import Fields
from gateway.protocols.openai import common_fields as common
from gateway.protocols.responses.reasoning import read_reasoning
from gateway.protocols.responses.tools import TOOL_SEARCH, ToolSet
from gateway.protocols.signatures import split_call_id
from gateway.protocols.values import object_text
from gateway.wire.json_object import JsonObject

NEEDS_STORED_RESPONSES = "Set database.keep_responses, or send the whole conversation as input."
_NEEDS_STORAGE = {
    "previous_response_id": NEEDS_STORED_RESPONSES,
    "conversation": "Use previous_response_id, or send the whole conversation as input.",
    "prompt": "Only its provider has a stored prompt. Send the text as instructions.",
    "background": "Wait for the answer, or stream it.",
}
_TEXT_PARTS = ("input_text", "output_text", "refusal")


def read_request(body: JsonObject) -> Chat:
    fields = Fields(body)
    _refuse_untranslatable(fields)
    chat = common.read_settings(body)
    tool_set = ToolSet(fields)
    conversation = _Conversation(tool_set, _read_thinking(fields))
    chat.messages = conversation.read(fields)
    chat.thinking = conversation.thinking
    chat.tools, chat.tool_choice = tool_set.read_choice(fields)
    chat.max_tokens = fields.integer("max_output_tokens")
    if text := fields.child("text"):
        chat.output = common.read_output_format(text.child("format"))
    return chat


def _refuse_untranslatable(fields: Fields) -> None:
    for name, advice in _NEEDS_STORAGE.items():
        if fields.get(name):
            raise fields.unsupported(name, advice)
    if "message.output_text.logprobs" in fields.texts("include"):
        raise fields.unsupported("include", "It asks for logprobs.")


def _read_thinking(fields: Fields) -> Thinking | None:
    reasoning = fields.child("reasoning")
    return common.read_effort(reasoning, "effort") if reasoning else None


class _Conversation:
    """Gathers a flat list of items into turns."""

    def __init__(self, tool_set: ToolSet, thinking: Thinking | None) -> None:
        self.thinking = thinking
        self._tool_set = tool_set
        self._messages: list[Message] = []
        self._is_assistants_turn = False
        self._results_of: dict[str, Message] = {}
        self._answered: dict[str, ToolResult] = {}

    def read(self, request: Fields) -> list[Message]:
        if instructions := request.text("instructions"):
            self._messages.append(Message("system", [Text(instructions)]))
        if isinstance(request.get("input"), str):
            self._messages.append(Message("user", [Text(request.required_text("input"))]))
        else:
            for item in request.children("input", "a string or a list of items"):
                self._read_item(item)
        messages = [message for message in self._messages if message.parts]
        if not messages:
            raise request.invalid("input", "a string or a list with at least one message")
        return messages

    def _read_item(self, item: Fields) -> None:
        match item.text("type"):
            case None if item.get("role") is None and item.get("id"):
                raise item.unsupported("id", NEEDS_STORED_RESPONSES)
            case "message" | None:
                self._read_message(item)
            case "agent_message":  # From another of Codex's agents.
                self._add_message("user", item)
            case "reasoning":
                reasoning = read_reasoning(item)
                if reasoning.text or reasoning.signature:
                    self._add_to_assistants_turn([reasoning])
            case "function_call":
                self._add_call(item, item.required_text("name"), item.text("arguments") or "{}")
            case "custom_tool_call":
                name = item.required_text("name")
                self._add_call(item, name, object_text({"input": item.required_text("input")}))
            case "tool_search_call":
                self._add_call(item, TOOL_SEARCH, object_text(item.get("arguments")))
            case "function_call_output" | "custom_tool_call_output":
                self._add_result(item, _read_content(item, "output", media=True))
            case "tool_search_output":
                self._add_result(item, [Text(f"Tools now available: {self._found_tools(item) or 'none'}")])
            case "configuration_update":
                item.refuse({"text": (), "tools": ()})
                self.thinking = _read_thinking(item) or self.thinking
            case "additional_tools":
                pass  # `ToolSet` has already read these.
            case "item_reference":
                raise item.unsupported("type", NEEDS_STORED_RESPONSES)
            case _:
                raise item.unsupported("type")

    def _read_message(self, item: Fields) -> None:
        role = item.one_of("role", ("user", "assistant", "system", "developer"))
        if role == "assistant":
            self._add_to_assistants_turn([*_read_content(item, "content", media=False)])
        else:
            self._add_message("user" if role == "user" else "system", item)

    def _add_message(self, role: Literal["user", "system"], item: Fields) -> None:
        self._messages.append(Message(role, [*_read_content(item, "content", media=role == "user")]))
        self._is_assistants_turn = False

    def _add_to_assistants_turn(self, parts: list[Part]) -> None:
        if not self._is_assistants_turn:
            # Other APIs need results right after their calls, so an empty user turn is added for them.
            self._messages += [Message("assistant", []), Message("user", [])]
            self._is_assistants_turn = True
        self._messages[-2].parts += parts

    def _add_call(self, item: Fields, name: str, arguments: str) -> None:
        id, signature = split_call_id(item.required_text("call_id"))
        flat_name = self._tool_set.flat_name(name, item.text("namespace"))
        self._add_to_assistants_turn([ToolCall(id, flat_name, arguments, signature)])
        self._results_of[id] = self._messages[-1]
        self._answered.pop(id, None)  # Some engines reuse ids in later turns.

    def _add_result(self, item: Fields, content: list[Text | Image | Document]) -> None:
        id, _ = split_call_id(item.required_text("call_id"))
        if id not in self._results_of:
            raise item.invalid("call_id", "that of an earlier call in the input")
        result = common.tool_result(id, content)
        if id in self._answered:  # Other APIs take one result for each call.
            self._answered[id].content += result.content
        else:
            self._answered[id] = result
            self._results_of[id].parts.append(result)
        self._is_assistants_turn = False

    def _found_tools(self, item: Fields) -> str:
        flat_name = self._tool_set.flat_name
        names = []
        for tool in item.children("tools"):
            name = tool.required_text("name")
            members = [member.required_text("name") for member in tool.children("tools")]
            names += [flat_name(member, name) for member in members] or [flat_name(name)]
        return ", ".join(names)


def _read_content(item: Fields, name: str, *, media: bool) -> list[Text | Image | Document]:
    content = item.get(name)
    if isinstance(content, str):
        return [Text(content)]
    if not isinstance(content, list):
        raise item.invalid(name, "a string or a list of parts")
    return [_read_part(part, media) for part in item.children(name)]


def _read_part(part: Fields, media: bool) -> Text | Image | Document:
    kind = common.read_type(part, (*_TEXT_PARTS, "input_image", "input_file") if media else _TEXT_PARTS)
    cache = common.read_cache_control(part)
    if kind == "input_file":
        return common.read_file(part, cache)
    if kind == "input_image":
        common.refuse_stored_file(part)
        return common.read_image(part, "image_url", cache)
    return Text(part.required_text("refusal" if kind == "refusal" else "text"), cache)
