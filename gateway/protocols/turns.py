"""Builds turns for backends that need separate system text and alternating, non-empty turns."""

from collections.abc import Callable
from itertools import takewhile

from gateway.core.chat import Message, Part, Text
from gateway.core.errors import invalid_request, unsupported
from gateway.protocols.values import Json

NO_PREFILL = "This model's backend cannot continue a final assistant message."
RESULTS_RECEIVED = "(results received)"
GO_ON = "(go on)"
"""Placeholder turns, for a model that needs another speaker between two pieces of a conversation."""


def split_system(messages: list[Message]) -> tuple[list[Part], list[Message]]:
    """The parts of the opening system messages, and the messages after them."""
    opening = list(takewhile(lambda message: message.role == "system", messages))
    return [part for message in opening for part in message.parts], messages[len(opening) :]


def system_text(messages: list[Message]) -> list[Text]:
    parts, _ = split_system(messages)
    texts = [part for part in parts if isinstance(part, Text)]
    if len(texts) < len(parts):
        raise unsupported("This backend takes only text in a system message.", "messages")
    return texts


def write_turns(messages: list[Message], write_blocks: Callable[[Message], list[Json]]) -> list[Json]:
    """Returns `{role, content}` objects, without the opening system text. Turns of one role are joined."""
    turns: list[Json] = []
    _, conversation = split_system(messages)
    joined = _join_same_role(conversation)
    for message in joined:
        blocks = write_blocks(message)
        if turns and turns[-1]["role"] == message.role:  # The turn between the two had no blocks.
            turns[-1]["content"] += blocks
        elif blocks:
            turns.append({"role": message.role, "content": blocks})
    if not turns or (turns[-1]["role"] == "assistant" and joined[-1].role == "user"):
        # Without the empty last turn, the model would continue its previous answer.
        raise invalid_request("This backend needs a last user message that is not empty.", "messages")
    if turns[-1]["role"] == "assistant" and "text" in (last := turns[-1]["content"][-1]):
        last["text"] = last["text"].rstrip()  # A prefill may not end in white space.
    return turns


def _join_same_role(messages: list[Message]) -> list[Message]:
    joined: list[Message] = []
    for message in messages:
        # Later system text stays in place, as the user's. At the start it would spoil the prompt cache.
        role = "user" if message.role == "system" else message.role
        if joined and joined[-1].role == role:
            joined[-1].parts += message.parts
        else:
            joined.append(Message(role, message.parts.copy()))
    return joined


class UniqueIds:
    """Makes ids unique in a conversation, as Claude and Converse require. Some engines reuse them."""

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
