"""OpenAI's `usage` object, read and written."""

from typing import Any

from gateway.core.usage import Usage
from gateway.protocols.values import Json, without_none


def read_usage(usage: Any, input: str = "prompt_tokens", output: str = "completion_tokens") -> Usage | None:
    """A count that is missing or makes no sense is unknown, and does not fail the answer."""
    if not isinstance(usage, dict):
        return None
    read = Usage(count_in(usage, input), count_in(usage, output))
    if details := usage.get(f"{input}_details"):
        read.cached_input = count_in(details, "cached_tokens")
        read.cache_write = count_in(details, "cache_write_tokens")
    if details := usage.get(f"{output}_details"):
        read.reasoning = count_in(details, "reasoning_tokens")
    return read


def count_in(fields: Any, name: str) -> int | None:
    count = fields.get(name) if isinstance(fields, dict) else None
    return count if type(count) is int and 0 <= count < 2**40 else None


def write_usage(usage: Usage | None) -> Json | None:
    """Details that the backend did not report are left out."""
    if usage is None or (usage.input is None and usage.output is None):
        return None
    written: Json = {
        "prompt_tokens": usage.input or 0,
        "completion_tokens": usage.output or 0,
        "total_tokens": usage.total,
    }
    if details := without_none(cached_tokens=usage.cached_input, cache_write_tokens=usage.cache_write):
        written["prompt_tokens_details"] = details
    if usage.reasoning is not None:
        written["completion_tokens_details"] = {"reasoning_tokens": usage.reasoning}
    return written
