"""For backends that keep system text apart, and want turns that alternate and are not empty."""

from collections.abc import Callable

from gateway.core.chat import Message, Text
from gateway.core.errors import invalid_request, unsupported
from gateway.protocols.values import Json


def system_text(messages: list[Message]) -> list[Text]:
    parts = [part for message in messages if message.role == "system" for part in message.parts]
    texts = [part for part in parts if isinstance(part, Text)]
    if len(texts) < len(parts):
        raise unsupported("This backend takes only text in a system message.", "messages")
    return texts


def write_turns(messages: list[Message], write_blocks: Callable[[Message], list[Json]]) -> list[Json]:
    """Each has a `role`, and its blocks as `content`."""
    turns: list[Json] = []
    spoken = _joined(messages)
    for message in spoken:
        blocks = write_blocks(message)
        if turns and turns[-1]["role"] == message.role:  # The turn between them came out empty.
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": message.role, "content": blocks})
    if not turns or (turns[-1]["role"] == "assistant" and spoken[-1].role == "user"):
        # Leaving out an empty last turn would have the model continue its previous answer.
        raise invalid_request("This backend needs a last user message that is not empty.", "messages")
    if turns[-1]["role"] == "assistant" and "text" in (last := turns[-1]["content"][-1]):
        last["text"] = last["text"].rstrip()  # A prefill may not end in white space.
    return turns


def _joined(messages: list[Message]) -> list[Message]:
    joined: list[Message] = []
    for message in messages:
        if joined and joined[-1].role == message.role:
            joined[-1].parts += message.parts
        elif message.role != "system":
            joined.append(Message(message.role, message.parts.copy()))
    return joined


class UniqueIds:
    """Claude and Converse want ids unique over a conversation, while some engines number each turn anew."""

    def __init__(self, make_valid: Callable[[str], str]) -> None:
        self._make_valid = make_valid
        self._taken: set[str] = set()
        self._latest: dict[str, str] = {}

    def new(self, given: str) -> str:
        id = self._make_valid(given)
        stem, number = id[:50], len(self._taken)
        while id in self._taken:
            number += 1
            id = f"{stem}-{number}"
        self._taken.add(id)
        self._latest[given] = id
        return id

    def latest(self, given: str) -> str:
        return self._latest.get(given) or self._make_valid(given)
