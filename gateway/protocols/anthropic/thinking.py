"""Claude's rules for when it may think, and how much."""

from dataclasses import replace
from typing import Any

from gateway.protocols.format import Payload
from gateway.wire.json_object import JsonObject

MIN_BUDGET = 1024

_BUDGET_OF_EFFORT = {"low": 2048, "medium": 8192, "high": 16384, "xhigh": 20480, "max": 23552}


def claude_effort(effort: str | None) -> str | None:
    """Claude's nearest level, or None for one that it does not know."""
    effort = "low" if effort == "minimal" else effort
    return effort if effort in _BUDGET_OF_EFFORT else None


def budget_of(effort: str | None) -> int:
    return _BUDGET_OF_EFFORT.get(effort or "", _BUDGET_OF_EFFORT["medium"])


def with_budget(budget: int, max_tokens: int) -> dict[str, Any] | None:
    """A budget must be below `max_tokens`. None when that leaves too little to think with."""
    if budget >= max_tokens:
        budget = max_tokens // 2  # The answer needs room as well.
    budget = max(budget, MIN_BUDGET)
    return {"type": "enabled", "budget_tokens": budget} if budget < max_tokens else None


def refit_budget(payload: Payload) -> Payload:
    """Keep the budget below a maximum that the gateway has lowered. A client's own pair is its business."""
    body = payload.body
    thinking, max_tokens = body.get("thinking"), body.get("max_tokens")
    budget = thinking.get("budget_tokens") if isinstance(thinking, dict) else None
    if type(budget) is not int or type(max_tokens) is not int or budget < max_tokens:
        return payload
    if max_tokens == payload.request.body.get("max_tokens"):
        return payload
    fitted = with_budget(budget, max_tokens)
    body = body.changed({"thinking": thinking | fitted}) if fitted else without_thinking(body)
    return replace(payload, body=body)


def without_thinking(body: JsonObject) -> JsonObject:
    """Also drops the edit that clears old thinking, which Claude refuses when thinking is off."""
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

    Claude refuses to go on with such a loop on a thinking budget.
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
