"""For backends that keep system text apart, want roles to alternate, and take arguments as an object."""

from typing import Any

import msgspec

from gateway.core.chat import Chat, Message, Text, ToolCall
from gateway.core.errors import invalid_request, unsupported
from gateway.protocols.request import Api

CHAT_APIS = (Api.CHAT, Api.MESSAGES, Api.RESPONSES)


def split_turns(messages: list[Message]) -> tuple[list[Text], list[Message]]:
    """The system text, and the other turns with neighbours of one role joined."""
    system: list[Text] = []
    turns: list[Message] = []
    for message in messages:
        if message.role == "system":
            for part in message.parts:
                if not isinstance(part, Text):
                    raise unsupported("This backend takes only text in a system message.", "messages")
                system.append(part)
        elif turns and turns[-1].role == message.role:
            turns[-1].parts += message.parts
        else:
            turns.append(Message(message.role, message.parts.copy()))
    return system, turns


def arguments_of(call: ToolCall) -> dict[str, Any]:
    try:
        return msgspec.json.decode(call.arguments.strip() or "{}", type=dict[str, Any])
    except (msgspec.MsgspecError, RecursionError):
        message = f"The arguments of the tool call {call.id[:100]!r} are not a JSON object."
        raise invalid_request(message, "messages") from None


def check_max_tokens(max_tokens: int | None) -> None:
    """Ollama reads 0 as no maximum at all, which would slip past a key's token limit."""
    if max_tokens is not None and max_tokens < 1:
        raise unsupported("This backend needs a token maximum of at least 1.", "max_tokens")


def check_demands(chat: Chat) -> None:
    """Refuse what these backends would pass over in silence."""
    check_max_tokens(chat.max_tokens)
    if chat.tool_choice and chat.tool_choice.mode == "required" and not chat.tools:
        raise invalid_request("tool_choice demands a tool call, but there are no tools.", "tool_choice")


def without_none(**fields: Any) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
