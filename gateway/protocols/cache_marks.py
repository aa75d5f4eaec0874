"""Adds Claude's cache marks to a chat that has none. Without them, Claude caches nothing."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gateway.core.chat import Chat, Message, Reasoning, Text

MARK = {"type": "ephemeral"}


def with_cache_marks(chat: Chat) -> Chat:
    """Mark the system text, which other conversations share, and the places of `marked_turns`."""
    parts = [part for message in chat.messages for part in message.parts if not isinstance(part, Reasoning)]
    if any(each.cache for each in (*chat.tools, *parts)):
        return chat
    messages, roles = chat.messages.copy(), [message.role for message in chat.messages]
    opening = next((index for index, role in enumerate(roles) if role != "system"), 0)
    for index in (*range(opening)[-1:], *marked_turns(roles)):
        messages[index] = _marked(messages[index])
    return replace(chat, messages=messages)


def marked_turns(roles: Sequence[object]) -> Iterator[int]:
    """The end of the prompt, and the end of the previous turn's.

    Claude looks for a cached prefix only 20 blocks back from a mark, and one turn can add more than that.
    """
    ends = (index for index in reversed(range(len(roles))) if roles[index] != "assistant")
    ends_of_prompts = (index for index in ends if index + 1 == len(roles) or roles[index + 1] == "assistant")
    yield from (index for _, index in zip(range(2), ends_of_prompts, strict=False))


def _marked(message: Message) -> Message:
    *earlier, last = message.parts or [Text("")]
    return (
        message
        if isinstance(last, Reasoning)
        else Message(message.role, [*earlier, replace(last, cache=MARK)])
    )
