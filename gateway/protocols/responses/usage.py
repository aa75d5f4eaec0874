"""The `usage` object of a response, read and written."""

from typing import Any

from gateway.core.usage import Usage
from gateway.protocols.openai import usage as chat_usage
from gateway.protocols.values import Json


def read_usage(usage: Any) -> Usage | None:
    return chat_usage.read_usage(usage, "input_tokens", "output_tokens")


def write_usage(usage: Usage | None) -> Json | None:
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
