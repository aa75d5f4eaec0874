"""OpenAI's `usage` object, read."""

from typing import Any

from gateway.core.usage import Usage


def read_usage(usage: Any) -> Usage | None:
    """A count that is missing or makes no sense is unknown, and does not fail the answer."""
    if not isinstance(usage, dict):
        return None
    prompt, completion = usage.get("prompt_tokens_details"), usage.get("completion_tokens_details")
    return Usage(
        count_in(usage, "prompt_tokens"),
        count_in(usage, "completion_tokens"),
        count_in(prompt, "cached_tokens"),
        count_in(prompt, "cache_write_tokens"),
        count_in(completion, "reasoning_tokens"),
    )


def count_in(fields: Any, name: str) -> int | None:
    count = fields.get(name) if isinstance(fields, dict) else None
    return count if type(count) is int and 0 <= count < 2**40 else None
