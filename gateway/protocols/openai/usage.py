"""OpenAI's `usage` object, read and written."""

from typing import Any

from gateway.core.usage import Usage, with_service_tier
from gateway.protocols.values import Json, without_none

_CACHE_READ = ("cached_tokens", "prompt_cache_hit_tokens", "num_cached_tokens", "cache_read_input_tokens")
_PLAIN_FIELDS = frozenset({"prompt_tokens", "completion_tokens", "total_tokens"})
_CACHE_WRITE = ("cache_write_tokens", "cache_creation_tokens", "cache_creation_input_tokens")


def read_usage(usage: Any, input: str = "prompt_tokens", output: str = "completion_tokens") -> Usage | None:
    """A count that is missing or makes no sense is unknown, and does not fail the answer."""
    if not isinstance(usage, dict):
        return None
    read = Usage(count_in(usage, input), count_in(usage, output))
    if not _PLAIN_FIELDS.issuperset(usage):
        prompt_details, output_details = usage.get(f"{input}_details"), usage.get(f"{output}_details")
        read.cached_input = _first_count(prompt_details, usage, _CACHE_READ)
        read.cache_write = _first_count(prompt_details, usage, _CACHE_WRITE)
        read.reasoning = _first_count(output_details, usage, ("reasoning_tokens",))
        read.audio_input = count_in(prompt_details, "audio_tokens")
        read.audio_output = count_in(output_details, "audio_tokens")
        if read.input is not None and _anthropic_cache(usage, read) > read.input:
            read.input += _anthropic_cache(usage, read)
    _reconcile(read, count_in(usage, "total_tokens"))
    return read


def find_usage(completion: Any) -> Usage | None:
    """Moonshot puts the usage in the choice, and Groq in a field of its own."""
    usage = completion.usage or (completion.choices and completion.choices[0].usage)
    if not usage and isinstance(completion.x_groq, dict):
        usage = completion.x_groq.get("usage")
    return with_service_tier(read_usage(usage), completion.service_tier) if usage else None


def _anthropic_cache(fields: Json, usage: Usage) -> int:
    """A proxy may pass on Anthropic's counts, whose prompt leaves the cache out."""
    is_anthropics = "cache_read_input_tokens" in fields or "cache_creation_input_tokens" in fields
    return (usage.cached_input or 0) + (usage.cache_write or 0) if is_anthropics else 0


def _first_count(details: Any, usage: Json, names: tuple[str, ...]) -> int | None:
    for fields in (details, usage) if isinstance(details, dict) else (usage,):
        for name in names:
            if name in fields and (count := count_in(fields, name)) is not None:
                return count
    return None


def _reconcile(usage: Usage, total: int | None) -> None:
    """Vendors differ in what each count includes. Comparing the counts with the total shows which."""
    if usage.input is None or usage.output is None:
        return
    if total == usage.input + usage.output and not (usage.cached_input or usage.cache_write):
        return
    cache = (usage.cached_input or 0) + (usage.cache_write or 0)
    if total is None:
        excess = usage.reasoning if (usage.reasoning or 0) > usage.output else 0
    else:
        excess = max(total - usage.input - usage.output, 0)
    if excess != usage.reasoning and excess in (cache, cache + (usage.reasoning or 0)):
        usage.input, excess = usage.input + cache, excess - cache  # The prompt left the cache out.
    if excess:
        usage.output += excess  # xAI and Google leave reasoning out of the completion.
        usage.reasoning = usage.reasoning or excess
    if cache > usage.input > 0:  # OpenRouter may count a write as a read too.
        usage.cache_write = usage.cache_write and min(usage.cache_write, usage.input)
        usage.cached_input = usage.cached_input and usage.input - (usage.cache_write or 0)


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
