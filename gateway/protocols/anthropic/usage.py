"""Reads and writes Anthropic's `usage`, in which `input_tokens` excludes cache reads and writes."""

from typing import Any

from gateway.core.usage import Usage
from gateway.protocols.openai.usage import count_in
from gateway.protocols.values import Json

_COUNTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens", "output_tokens")
_BILLED_SEPARATELY = ("compaction", "advisor_message")
"""The kinds of `iterations` that the top-level counts exclude."""


def read_usage(usage: Any) -> Usage | None:
    if not isinstance(usage, dict):
        return None
    steps = usage["iterations"] if isinstance(usage.get("iterations"), list) else []
    extra = [step for step in steps if isinstance(step, dict) and step.get("type") in _BILLED_SEPARATELY]
    reports = [usage, *extra]
    uncached, read, written, output = (_total(name, reports) for name in _COUNTS)
    return Usage(
        input=None if uncached is None else uncached + (read or 0) + (written or 0),
        output=output,
        cached_input=read,
        cache_write=written,
        reasoning=count_in(usage.get("output_tokens_details"), "thinking_tokens"),
        cache_write_1h=_total("ephemeral_1h_input_tokens", [each.get("cache_creation") for each in reports]),
    )


def _total(name: str, reports: list[Any]) -> int | None:
    counts = [count for report in reports if (count := count_in(report, name)) is not None]
    return sum(counts) if counts else None


class StreamUsage:
    """Keeps a stream's latest counts. They are running totals, so each replaces the previous one."""

    def __init__(self) -> None:
        self._latest: Json = {}

    def open(self, usage: Any) -> Usage | None:
        """Read the usage of `message_start`, whose output count is only a placeholder."""
        return self._merge(usage, (*_COUNTS[:-1], "cache_creation"))

    def update(self, usage: Any) -> Usage | None:
        return self._merge(usage, (*_COUNTS, "cache_creation", "output_tokens_details", "iterations"))

    def _merge(self, usage: Any, names: tuple[str, ...]) -> Usage | None:
        if isinstance(usage, dict):
            self._latest |= {name: usage[name] for name in names if usage.get(name) is not None}
        return read_usage(self._latest or None)


def write_usage(usage: Usage) -> Json:
    """The API cannot express an unknown count, so it is written as 0."""
    written: Json = {
        "input_tokens": max((usage.input or 0) - (usage.cached_input or 0) - (usage.cache_write or 0), 0),
        "cache_creation_input_tokens": usage.cache_write or 0,
        "cache_read_input_tokens": usage.cached_input or 0,
        "output_tokens": usage.output or 0,
    }
    if usage.reasoning is not None:
        written["output_tokens_details"] = {"thinking_tokens": usage.reasoning}
    return written
