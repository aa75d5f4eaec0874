"""Claude's rules for when it may think, and for the settings that depend on that."""

from typing import Any

from gateway.core.chat import Chat
from gateway.protocols.errors import MALFORMED
from gateway.protocols.payload import Payload
from gateway.protocols.values import Json, without_none
from gateway.wire.json_object import JsonObject

MIN_BUDGET = 1024
ADAPTIVE = {"type": "adaptive", "display": "summarized"}

_DEFAULT_MAX_TOKENS = 8192
_BUDGET_OF_EFFORT = {"low": 2048, "medium": 8192, "high": 16384, "xhigh": 20480, "max": 23552}


def write_thinking(chat: Chat, turns: list[Json]) -> Json | None:
    """The `thinking` field. It is left out where Claude would reject it, so that the request works."""
    if chat.thinking is None:
        return None
    if not chat.thinking.enabled:
        return {"type": "disabled"}
    forces_call = chat.tool_choice is not None and chat.tool_choice.mode == "required"
    if forces_call or turns[-1]["role"] == "assistant":
        return None
    budget = chat.thinking.budget_tokens or 0
    if budget <= 0:
        return ADAPTIVE
    return None if loop_lacks_thinking(turns) else with_budget(budget, write_max_tokens(chat))


def write_effort(chat: Chat) -> str | None:
    """Claude's nearest level, or None for one that it does not know."""
    effort = chat.thinking.effort if chat.thinking and chat.thinking.enabled else None
    effort = "low" if effort == "minimal" else effort
    return effort if effort in _BUDGET_OF_EFFORT else None


def write_max_tokens(chat: Chat) -> int:
    """The API requires a maximum. The default is raised by the thinking budget."""
    if chat.max_tokens is not None:
        return chat.max_tokens
    if chat.thinking is None or not chat.thinking.enabled:
        return _DEFAULT_MAX_TOKENS
    return _DEFAULT_MAX_TOKENS + max(chat.thinking.budget_tokens or budget_of(write_effort(chat)), 0)


def write_sampling(chat: Chat, thinking: Json | None) -> Json:
    if is_on(thinking):  # Claude rejects sampling settings while it thinks.
        return {}
    return without_none(
        temperature=None if chat.temperature is None else min(chat.temperature, 1),
        # Many clients always send the default of 1, and most models reject it with a temperature.
        top_p=None if chat.top_p == 1 else chat.top_p,
        top_k=chat.top_k if chat.top_k and chat.top_k > 0 else None,
    )


def is_on(thinking: Json | None) -> bool:
    return thinking is not None and thinking["type"] != "disabled"


def budget_of(effort: str | None) -> int:
    return _BUDGET_OF_EFFORT.get(effort or "", _BUDGET_OF_EFFORT["medium"])


def with_budget(budget: int, max_tokens: int) -> Json | None:
    """Thinking with a budget below `max_tokens`, or None if the minimum budget does not fit."""
    if budget >= max_tokens:
        budget = max_tokens // 2  # The answer needs room as well.
    budget = max(budget, MIN_BUDGET)
    return {"type": "enabled", "budget_tokens": budget} if budget < max_tokens else None


def refit_budget(payload: Payload) -> JsonObject:
    """Lower the thinking budget if the gateway lowered `max_tokens` to or below it."""
    body = payload.body
    thinking, max_tokens = body.get("thinking"), body.get("max_tokens")
    budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
    if type(budget) is not int or type(max_tokens) is not int or budget < max_tokens:
        return body
    if max_tokens == payload.request.body.get("max_tokens"):
        return body
    fitted = with_budget(budget, max_tokens)
    return body.changed({"thinking": thinking | fitted}) if fitted else _without_thinking(body)


def without_late_thinking(body: JsonObject) -> JsonObject:
    """Switch off a thinking budget in the middle of a tool loop that began without thinking."""
    try:
        is_late = body.get("thinking")["type"] == "enabled" and loop_lacks_thinking(body.get("messages"))
    except MALFORMED:
        return body
    return _without_thinking(body) if is_late else body


def _without_thinking(body: JsonObject) -> JsonObject:
    """Remove `thinking`, and the `clear_thinking` edit that Claude rejects without it."""
    changes = {}
    management = body.get("context_management")
    if isinstance(management, dict) and isinstance(edits := management.get("edits"), list):
        kept = [edit for edit in edits if not _clears_thinking(edit)]
        changes["context_management"] = management | {"edits": kept}
    return body.changed(changes, without=("thinking",))


def _clears_thinking(edit: Any) -> bool:
    return isinstance(edit, dict) and str(edit.get("type")).startswith("clear_thinking")


def loop_lacks_thinking(turns: list[Any]) -> bool:
    """Whether the turns end inside a tool loop that did not begin with signed thinking.

    Claude rejects a thinking budget in such a loop, but accepts adaptive thinking.
    """
    lacks = False
    for turn in reversed(turns):
        content = turn.get("content")
        kinds = [block.get("type") for block in content] if isinstance(content, list) else []
        if turn.get("role") == "assistant":
            lacks = not kinds or kinds[0] not in ("thinking", "redacted_thinking")
        elif turn.get("role") == "user" and "tool_result" not in kinds:
            break
    return lacks
