"""Reads a chat completion request into the neutral form."""

from collections import defaultdict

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
    ToolChoice,
    ToolResult,
)
from gateway.protocols.fields import Fields
from gateway.protocols.openai import common_fields as common
from gateway.protocols.openai import thinking_blocks
from gateway.protocols.signatures import split_call_id
from gateway.wire.json_object import JsonObject

_ROLES = ("user", "assistant", "tool", "system", "developer", "function")


def read_request(body: JsonObject) -> Chat:
    fields = Fields(body)
    chat = common.read_settings(body)
    chat.messages = _read_messages(fields)
    chat.prefill = _read_prefill(fields, chat.messages)
    chat.tools, chat.tool_choice = _read_tools(fields)
    maximum = fields.integer("max_completion_tokens")
    chat.max_tokens = fields.integer("max_tokens") if maximum is None else maximum
    chat.thinking = _read_thinking(fields)
    chat.output = common.read_output_format(fields.child("response_format"), "json_schema")
    return chat


def _read_messages(fields: Fields) -> list[Message]:
    messages: list[Message] = []
    previous_role = None
    for message in fields.children("messages"):
        role = message.one_of("role", _ROLES)
        parts = _read_parts(message, role)
        if parts and (mark := message.mapping("cache_control")) and not isinstance(parts[-1], Reasoning):
            parts[-1].cache = mark
        if role == previous_role == "tool":
            messages[-1].parts += parts
        elif role in ("user", "tool"):
            messages.append(Message("user", parts))
        else:
            messages.append(Message("assistant" if role == "assistant" else "system", parts))
        previous_role = role
    if not messages:
        raise fields.invalid("messages", "a list of at least one message")
    return messages


def _read_parts(message: Fields, role: str) -> list[Part]:
    if role == "assistant":
        return _read_assistant(message)
    if role == "tool":
        return [_read_tool_result(message)]
    if role == "function":
        raise message.unsupported("role", "Use tools, and the role 'tool'.")
    if message.get("content") is None:
        raise message.invalid("content", "a string or a list of parts")
    return [*_read_content(message, media=role == "user")]


def _read_content(message: Fields, *, media: bool) -> list[Text | Image | Document]:
    content = message.get("content")
    if isinstance(content, str):
        return [Text(content)]
    return [_read_part(part, media) for part in message.children("content", "a string or a list of parts")]


def _read_part(part: Fields, media: bool) -> Text | Image | Document:
    kind = common.read_type(part, ("text", "image_url", "file") if media else ("text", "refusal"))
    cache = common.read_cache_control(part)
    if kind == "file":
        return common.read_file(part.required_child("file"), cache)
    if kind != "image_url":
        return Text(part.required_text(kind), cache)
    if isinstance(part.get("image_url"), str):
        return common.read_image(part, "image_url", cache)
    return common.read_image(part.required_child("image_url"), "url", cache)


def _read_assistant(message: Fields) -> list[Part]:
    message.refuse({"audio": (), "function_call": ()})
    thoughts: defaultdict[int, list[Part]] = defaultdict(list)  # By the number of calls before them.
    for block in message.children(thinking_blocks.FIELD):
        thoughts[thinking_blocks.calls_before(block)].append(thinking_blocks.read_block(block))
    parts = thoughts.pop(0, [])
    has_blocks = parts or thoughts
    if not has_blocks and (reasoning := message.text("reasoning_content") or message.text("reasoning")):
        parts.append(Reasoning(reasoning))
    if message.get("content") != "":
        parts += _read_content(message, media=False)
    if refusal := message.text("refusal"):
        parts.append(Text(refusal))
    for count, call in enumerate(message.children("tool_calls"), 1):
        parts += [_read_tool_call(call), *thoughts.pop(count, [])]
    return parts + [thought for unplaced in thoughts.values() for thought in unplaced]


def _read_tool_call(call: Fields) -> ToolCall:
    function = _function_of(call)
    id, signature = split_call_id(call.required_text("id"))
    arguments = function.text("arguments") or "{}"
    return ToolCall(id, function.required_text("name"), arguments, signature, common.read_cache_control(call))


def _read_tool_result(message: Fields) -> ToolResult:
    call_id, _ = split_call_id(message.required_text("tool_call_id"))
    return common.tool_result(call_id, _read_content(message, media=True))


def _function_of(fields: Fields) -> Fields:
    if fields.get("type") is not None:
        common.read_type(fields, ("function",), "Only function tools can.")
    return fields.required_child("function")


def _read_tools(fields: Fields) -> tuple[list[Tool], ToolChoice | None]:
    tools = [_read_tool(tool) for tool in fields.children("tools")]
    return common.read_tool_choice(fields, tools, _function_name, "allowed_tools")


def _read_tool(tool: Fields) -> Tool:
    function = _function_of(tool)
    cache = common.read_cache_control(tool) or common.read_cache_control(function)
    return common.read_function(function, cache)


def _function_name(tool: Fields) -> str:
    return _function_of(tool).required_text("name")


def _read_thinking(fields: Fields) -> Thinking | None:
    by_effort = common.read_effort(fields, "reasoning_effort")
    thinking = fields.child("thinking")
    if thinking is None:
        return by_effort
    if thinking.one_of("type", ("enabled", "adaptive", "disabled")) == "disabled":
        return Thinking(enabled=False)
    return Thinking(True, by_effort.effort if by_effort else None, thinking.integer("budget_tokens"))


def _read_prefill(fields: Fields, messages: list[Message]) -> bool:
    if not fields.flag("continue_final_message"):
        fields.refuse({"add_generation_prompt": (True,)})
        return False
    if messages[-1].role != "assistant":
        raise fields.unsupported("continue_final_message", "Only an assistant's message can be continued.")
    return True
