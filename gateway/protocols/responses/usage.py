"""The `usage` object of a response, read and written."""

from typing import Any

from gateway.core.usage import Usage
from gateway.protocols.openai.usage import count_in


def read_usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    input, output = usage.get("input_tokens_details"), usage.get("output_tokens_details")
    return Usage(
        count_in(usage, "input_tokens"),
        count_in(usage, "output_tokens"),
        count_in(input, "cached_tokens"),
        count_in(input, "cache_write_tokens"),
        count_in(output, "reasoning_tokens"),
    )


def write_usage(usage: Usage | None) -> dict[str, Any] | None:
    """Clients require every detail, so one that is unknown is written as zero."""
    if usage is None or (usage.input is None and usage.output is None):
        return None
    return {
        "input_tokens": usage.input or 0,
        "input_tokens_details": {
            "cached_tokens": usage.cached_input or 0,
            "cache_write_tokens": usage.cache_write or 0,
        },
        "output_tokens": usage.output or 0,
        "output_tokens_details": {"reasoning_tokens": usage.reasoning or 0},
        "total_tokens": usage.total,
    }
