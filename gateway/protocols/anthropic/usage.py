"""Anthropic's `usage` object, whose `input_tokens` leaves out what was read from or written to the cache."""

from typing import Any

from gateway.core.usage import Usage
from gateway.protocols.openai.usage import count_in
from gateway.protocols.values import Json

_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_BILLED_APART = ("compaction", "advisor_message")
"""The kinds of `iterations` that the counts at the top leave out."""


def read_usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    steps = usage["iterations"] if isinstance(usage.get("iterations"), list) else []
    apart = [step for step in steps if isinstance(step, dict) and step.get("type") in _BILLED_APART]
    uncached, read, written, output = (_total(name, [usage, *apart]) for name in _COUNTS)
    return Usage(
        input=None if uncached is None else uncached + (read or 0) + (written or 0),
        output=output,
        cached_input=read,
        cache_write=written,
        reasoning=count_in(usage.get("output_tokens_details"), "thinking_tokens"),
    )


def _total(name: str, reports: list[Json]) -> int | None:
    counts = [count for report in reports if (count := count_in(report, name)) is not None]
    return sum(counts) if counts else None


class StreamUsage:
    """A stream's counts are running totals: each replaces the earlier one, and none is added to it."""

    def __init__(self) -> None:
        self._latest: Json = {}

    def open(self, usage: Any) -> Usage | None:
        """The output count in `message_start` is a placeholder, which must not pass for a cut stream's."""
        return self._note(usage, _COUNTS[:-1])

    def update(self, usage: Any) -> Usage | None:
        return self._note(usage, (*_COUNTS, "output_tokens_details", "iterations"))

    def _note(self, usage: Any, names: tuple[str, ...]) -> Usage | None:
        if isinstance(usage, dict):
            self._latest |= {name: usage[name] for name in names if usage.get(name) is not None}
        return read_usage(self._latest or None)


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
