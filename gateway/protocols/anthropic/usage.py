"""Anthropic's `usage` object, whose `input_tokens` leaves out what was read from or written to the cache."""

from typing import Any

from gateway.core.usage import Usage
from gateway.protocols.openai.usage import count_in
from gateway.protocols.values import (
    Json,
)


def read_usage(usage: Any, earlier: Usage | None = None) -> Usage | None:
    """A stream's counts are running totals: each replaces the `earlier` one, and none is added to it."""
    if not isinstance(usage, dict):
        return earlier
    earlier = earlier or Usage()

    def latest(name: str, known: int | None, fields: Any = usage) -> int | None:
        count = count_in(fields, name)
        return known if count is None else count

    uncached = latest("input_tokens", _uncached(earlier))
    read = latest("cache_read_input_tokens", earlier.cached_input)
    written = latest("cache_creation_input_tokens", earlier.cache_write)
    return Usage(
        input=None if uncached is None else uncached + (read or 0) + (written or 0),
        output=latest("output_tokens", earlier.output),
        cached_input=read,
        cache_write=written,
        reasoning=latest("thinking_tokens", earlier.reasoning, usage.get("output_tokens_details")),
    )


def read_opening_usage(usage: Any) -> Usage | None:
    """The output count in `message_start` is a placeholder, which must not pass for that of a cut stream."""
    opening = read_usage(usage)
    if opening is not None:
        opening.output = opening.reasoning = None
    return opening


def write_usage(usage: Usage) -> Json:
    """The API has no way to say unknown, so such a count is 0."""
    written: Json = {
        "input_tokens": _uncached(usage) or 0,
        "cache_creation_input_tokens": usage.cache_write or 0,
        "cache_read_input_tokens": usage.cached_input or 0,
        "output_tokens": usage.output or 0,
    }
    if usage.reasoning is not None:
        written["output_tokens_details"] = {"thinking_tokens": usage.reasoning}
    return written


def _uncached(usage: Usage) -> int | None:
    if usage.input is None:
        return None
    return max(usage.input - (usage.cached_input or 0) - (usage.cache_write or 0), 0)
