"""Adds Claude's cache marks to a chat that has none. Without them, Claude caches nothing."""

from collections.abc import Sequence
from itertools import islice

from msgspec.structs import replace

from gateway.core.chat import Chat, Message, Reasoning, Text

MARK = {"type": "ephemeral"}


def with_cache_marks(chat: Chat) -> Chat:
    """Mark the system text, which other conversations share, and the messages of `marked_turns`."""
    parts = [part for message in chat.messages for part in message.parts if not isinstance(part, Reasoning)]
    if any(each.cache for each in (*chat.tools, *parts)):
        return chat
    messages = chat.messages.copy()
    roles = [message.role for message in messages]
    places = marked_turns(roles)
    if after_system := next((index for index, role in enumerate(roles) if role != "system"), 0):
        places.append(after_system - 1)
    for index in places:
        messages[index] = _marked(messages[index])
    return replace(chat, messages=messages)


def marked_turns(roles: Sequence[object]) -> list[int]:
    """The index of the last message of this turn's prompt, and of the previous turn's prompt.

    Claude looks for a cached prefix only 20 blocks back from a mark, and one turn can add more than that.
    """
    ends = (index for index in reversed(range(len(roles))) if roles[index] != "assistant")
    ends_of_prompts = (index for index in ends if index + 1 == len(roles) or roles[index + 1] == "assistant")
    return list(islice(ends_of_prompts, 2))


def _marked(message: Message) -> Message:
    *earlier, last = message.parts or [Text("")]
    if isinstance(last, Reasoning):
        return message
    return Message(message.role, [*earlier, replace(last, cache=MARK)])
