"""Claude's rules for when it may think, and how much."""

from typing import Any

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
