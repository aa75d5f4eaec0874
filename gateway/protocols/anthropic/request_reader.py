"""Reads a Messages request into the neutral form."""

from gateway.core.chat import Chat, JsonOutput, Message, Reasoning, Text, Thinking, ToolChoice, ToolMode
from gateway.protocols.anthropic.conversation import Conversation
from gateway.protocols.fields import Fields
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject

_ONLY_AT_ANTHROPIC: Json = {"mcp_servers": ([],), "container": (), "compaction": (), "thread": ()}
_TOOL_MODES: dict[str, ToolMode] = {"auto": "auto", "any": "required", "tool": "required", "none": "none"}


def read_request(body: JsonObject) -> Chat:
    request = Fields(body)
    request.refuse(_ONLY_AT_ANTHROPIC)
    conversation = Conversation(request)
    messages = conversation.messages
    if cache := request.mapping("cache_control"):
        _cache_last_part(messages, cache)
    config = request.child("output_config") or Fields({})
    choice, metadata = request.child("tool_choice"), request.child("metadata")
    return Chat(
        messages=messages,
        tools=conversation.tools,
        tool_choice=_tool_choice(choice) if choice else None,
        parallel_tool_calls=False if choice and choice.flag("disable_parallel_tool_use") else None,
        max_tokens=request.integer("max_tokens"),
        temperature=request.number("temperature"),
        top_p=request.number("top_p"),
        top_k=request.integer("top_k"),
        stop=request.texts("stop_sequences"),
        thinking=_thinking(request.child("thinking"), conversation.effort or config.text("effort")),
        output=_output(config.child("format") or request.child("output_format")),
        user=metadata.text("user_id") if metadata else None,
        cache_key=request.text("prompt_cache_key"),
        cache_salt=request.text("cache_salt"),
        prefill=_ends_in_prefill(messages),
    )


def _tool_choice(choice: Fields) -> ToolChoice:
    kind = choice.one_of("type", _TOOL_MODES)
    return ToolChoice(_TOOL_MODES[kind], choice.required_text("name") if kind == "tool" else None)


def _thinking(thinking: Fields | None, effort: str | None) -> Thinking | None:
    if thinking is None:
        return Thinking(effort=effort) if effort else None
    if thinking.required_text("type") in ("disabled", "between_tools"):  # Both mean "off".
        return Thinking(enabled=False)
    return Thinking(effort=effort, budget_tokens=thinking.integer("budget_tokens"))


def _output(format: Fields | None) -> JsonOutput | None:
    if format is None:
        return None
    if format.required_text("type") != "json_schema":
        raise format.unsupported("type")
    return JsonOutput(format.required_mapping("schema"))


def _cache_last_part(messages: list[Message], cache: Json) -> None:
    for message in reversed(messages):
        for part in reversed(message.parts):
            if not isinstance(part, Reasoning):
                part.cache = part.cache or cache
                return


def _ends_in_prefill(messages: list[Message]) -> bool:
    return bool(messages) and messages[-1].role == "assistant" and isinstance(messages[-1].parts[-1], Text)
