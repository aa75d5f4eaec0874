"""Reshapes a chat's messages for a model that is strict about them.

Each change is the same on every turn of a conversation, so that the backend's prompt cache still hits.
"""

import re
from collections.abc import Callable, Collection
from itertools import pairwise

from gateway.protocols.turns import GO_ON, RESULTS_RECEIVED
from gateway.protocols.values import Json, hashed, short_id, without_key

MAX_CALL_ID = 40
"""OpenAI's limit."""
_MISTRAL_ID = re.compile(r"[A-Za-z0-9]{9}")
_INSTRUCTING_ROLES = ("system", "developer")


def without_field(name: str, messages: list[Json]) -> list[Json]:
    return [without_key(message, name) for message in messages]


def without_reasoning(messages: list[Json]) -> list[Json]:
    return without_field("reasoning", without_field("reasoning_content", messages))


def without_call_field(name: str, messages: list[Json]) -> list[Json]:
    return [
        message | {"tool_calls": without_field(name, message["tool_calls"])}
        if message.get("tool_calls")
        else message
        for message in messages
    ]


def with_reasoning_content(messages: list[Json]) -> list[Json]:
    """Another model's answer gets a space, because Moonshot treats empty reasoning as missing."""
    return [
        message | {"reasoning_content": message.get("reasoning") or " "}
        if message["role"] == "assistant" and not message.get("reasoning_content")
        else message
        for message in messages
    ]


def with_short_ids(messages: list[Json]) -> list[Json]:
    return _with_ids(messages, lambda id: short_id(id, MAX_CALL_ID))


def with_nine_character_ids(messages: list[Json]) -> list[Json]:
    return _with_ids(messages, lambda id: id if _MISTRAL_ID.fullmatch(id) else hashed(id)[:9])


def _with_ids(messages: list[Json], change: Callable[[str], str]) -> list[Json]:
    changed = [dict(message) for message in messages]
    for message in changed:
        if calls := message.get("tool_calls"):
            message["tool_calls"] = [call | {"id": change(call["id"])} for call in calls]
        if message.get("tool_call_id") is not None:
            message["tool_call_id"] = change(message["tool_call_id"])
    return changed


def with_developer_as_system(messages: list[Json]) -> list[Json]:
    return [each | {"role": "system"} if each["role"] == "developer" else each for each in messages]


def with_late_system_as_user(
    messages: list[Json], after: Collection[str] = ("user", "assistant", "tool")
) -> list[Json]:
    """System text that follows one of these roles stays in place, as the user's."""
    changed = messages[:1]
    for message in messages[1:]:
        is_late = message["role"] in _INSTRUCTING_ROLES and changed[-1]["role"] in after
        changed.append(message | {"role": "user"} if is_late else message)
    return changed


def with_one_system_message(messages: list[Json]) -> list[Json]:
    return _joined(with_developer_as_system(with_late_system_as_user(messages)), ("system",))


def with_alternating_roles(messages: list[Json]) -> list[Json]:
    return _joined(with_one_system_message(messages), ("user", "assistant"))


def with_answer_after_results(messages: list[Json]) -> list[Json]:
    """Put a placeholder between a tool's result and the user's next text."""
    changed = messages[:1]
    for earlier, later in pairwise(messages):
        if (earlier["role"], later["role"]) == ("tool", "user"):
            changed.append({"role": "assistant", "content": RESULTS_RECEIVED})
        changed.append(later)
    return changed


def with_calls_apart(messages: list[Json]) -> list[Json]:
    """An answer with both text and calls becomes two, with a placeholder between them."""
    changed = []
    for message in messages:
        if message.get("content") and message.get("tool_calls"):
            changed += [
                {"role": "assistant", "content": message["content"]},
                {"role": "user", "content": GO_ON},
            ]
            message = message | {"content": None}
        changed.append(message)
    return changed


def _joined(messages: list[Json], roles: Collection[str]) -> list[Json]:
    runs: list[list[Json]] = []
    for message in messages:
        last = runs[-1][-1] if runs else {}
        if message["role"] == last.get("role") and message["role"] in roles and not last.get("tool_calls"):
            runs[-1].append(message)
        else:
            runs.append([message])
    return list(map(_as_one_message, runs))


def _as_one_message(run: list[Json]) -> Json:
    return run[0] if len(run) == 1 else run[0] | run[-1] | {"content": _joined_content(run)}


def _joined_content(messages: list[Json]) -> str | list[Json]:
    contents = [message["content"] for message in messages if message.get("content")]
    if all(isinstance(content, str) for content in contents):
        return "\n\n".join(contents)
    lists = ([{"type": "text", "text": each}] if isinstance(each, str) else each for each in contents)
    return [part for parts in lists for part in parts]
