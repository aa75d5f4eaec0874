"""The vendors of OpenAI's API that are backend types of their own. To add one, add a row."""

from collections.abc import Mapping
from typing import Literal, NamedTuple, TypeAlias

ApiName: TypeAlias = Literal["chat", "responses"]


class Vendor(NamedTuple):
    url: str
    prices: str
    """Its id in `genai-prices`."""
    quirks: Mapping[str, str]
    """The repairs that every chat needs, each with its reason. `protocols/openai/repairs.py` has the names.

    What only some of its models refuse is not listed, and is learned.
    """
    apis: tuple[ApiName, ...] = ("chat",)
    """The default of `apis`."""
    provider: str | None = None
    """Its `gen_ai.provider.name`, if that is not the type."""


_NO_TEMPLATE_OPTIONS = {"no_chat_template_kwargs": "It is an extension of the engines."}
_NO_TOP_K = {"no_top_k": "It has no such setting."}
_NO_PREFILL = {"no_prefill": "It would begin a new answer, or repeat the prefill in its answer."}
_PREFILL = {"plain_prefill": "It continues a final assistant message without being told."}
_MAX_TOKENS = {"max_tokens": "It ignores or refuses max_completion_tokens."}
_NO_DEVELOPER = {"developer_as_system": "It has no role developer."}
_ONLY_REASONING = {"no_reasoning_content": "An earlier answer's reasoning is called reasoning."}
_ONLY_REASONING_CONTENT = {"no_reasoning": "An earlier answer's reasoning is called reasoning_content."}
_NEEDS_REASONING = {
    "thinking_field": "Thinking is switched with a thinking field, and not through a template's options.",
    "reasoning_content": "While it thinks, it refuses an earlier call that has no reasoning_content.",
    **_ONLY_REASONING_CONTENT,
}

VENDORS = {
    "groq": Vendor(
        "https://api.groq.com/openai/v1",
        "groq",
        _NO_TEMPLATE_OPTIONS | _NO_TOP_K | _ONLY_REASONING | _PREFILL,
    ),
    "mistral": Vendor(
        "https://api.mistral.ai/v1",
        "mistral",
        {
            **_NO_TEMPLATE_OPTIONS | _NO_PREFILL | _MAX_TOKENS | _NO_DEVELOPER,
            **dict.fromkeys(("no_reasoning", "no_reasoning_content"), "Its messages have no such field."),
            **dict.fromkeys(("no_user", "no_store"), "It refuses every field that it does not know."),
            "no_stream_options": "It always reports a stream's usage, and refuses to be asked.",
            "random_seed": "That is its name for seed.",
            "nine_character_call_ids": "A call's id must be nine letters and digits.",
            "system_after_answer": "It refuses system text after an answer or a tool's result.",
            "answer_after_results": "It refuses a user's text straight after a tool's result.",
        },
        provider="mistral_ai",
    ),
    "deepseek": Vendor(
        "https://api.deepseek.com/v1",
        "deepseek",
        _NEEDS_REASONING | _NO_TOP_K | _NO_PREFILL | _MAX_TOKENS | _NO_DEVELOPER,
    ),
    "xai": Vendor(
        "https://api.x.ai/v1",
        "x-ai",
        _NO_TEMPLATE_OPTIONS | _NO_TOP_K | _NO_PREFILL | _ONLY_REASONING_CONTENT,
        ("chat", "responses"),
        "x_ai",
    ),
    "openrouter": Vendor(
        "https://openrouter.ai/api/v1",
        "openrouter",
        {
            **_NO_TEMPLATE_OPTIONS | _PREFILL | _ONLY_REASONING,
            "cache_control": "Claude caches nothing there either, unless it is asked to.",
        },
    ),
    "together": Vendor("https://api.together.ai/v1", "together", _NO_PREFILL | _MAX_TOKENS | _NO_DEVELOPER),
    "fireworks": Vendor(
        "https://api.fireworks.ai/inference/v1",
        "fireworks",
        _NO_TEMPLATE_OPTIONS | _NO_PREFILL | _NO_DEVELOPER | _ONLY_REASONING_CONTENT,
    ),
    "cerebras": Vendor(
        "https://api.cerebras.ai/v1",
        "cerebras",
        _NO_TEMPLATE_OPTIONS | _NO_TOP_K | _NO_PREFILL | _ONLY_REASONING,
    ),
    "moonshot": Vendor(
        "https://api.moonshot.ai/v1",
        "moonshotai",
        _NEEDS_REASONING | _NO_TOP_K | _NO_PREFILL | _NO_DEVELOPER,
        provider="moonshot_ai",
    ),
}

PRICE_SOURCES = {
    "openai": "openai",
    "azure": "azure",
    "anthropic": "anthropic",
    "bedrock": "aws",
    **dict.fromkeys(("gemini", "vertex"), "google"),
    **{name: vendor.prices for name, vendor in VENDORS.items()},
}
"""By backend type. The engines have none."""
