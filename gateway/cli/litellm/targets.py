"""What a deployment adds to its target: prices, token limits and changes to the body."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import Field

from gateway.cli.litellm.deployments import Deployment
from gateway.cli.litellm.setting import Setting
from gateway.cli.litellm.writing import Section, without_empty
from gateway.config.values import BodyField, PositiveInt

_Cost = Annotated[Decimal, Field(ge=0, le=10**9)]
_MILLION = 10**6
_TOKEN_PRICES = {
    "input": "input_cost_per_token",
    "output": "output_cost_per_token",
    "cached_input": "cache_read_input_token_cost",
    "cache_write": "cache_creation_input_token_cost",
    "cache_write_1h": "cache_creation_input_token_cost_above_1hr",
}
# Chat models have these settings too, with other meanings, so each applies to one kind of model.
_UNIT_PRICES = (
    ("per_request", "input_cost_per_query", 1, "rerank"),
    ("per_image", "output_cost_per_image", 1, "image|dall-e"),
    ("per_image", "input_cost_per_image", 1, "image|dall-e"),
    ("per_minute", "input_cost_per_second", 60, "transcri|whisper"),
    ("per_million_characters", "input_cost_per_character", _MILLION, "speech|tts"),
)

_PARAMETERS = ("temperature", "top_p")
_CHAT_PARAMETERS = (
    *("max_tokens", "max_completion_tokens"),
    *("seed", "stop", "frequency_penalty", "presence_penalty", "reasoning_effort", "response_format"),
    *("top_k", "min_p", "repetition_penalty", "chat_template_kwargs"),
)
_RELAY_RESPONSES = ("openai", "azure", "xai")
"""A body edit reaches their Responses requests too, where a chat's parameters would be refused."""


def convert_target(deployment: Deployment) -> Section:
    return without_empty(
        context_window=deployment.info["max_input_tokens"].take(PositiveInt),
        max_output_tokens=deployment.info["max_output_tokens"].take(PositiveInt),
        price=_token_price(deployment) | _unit_price(deployment),
        body=_body(deployment),
    )


def _token_price(deployment: Deployment) -> Section:
    costs = {ours: deployment[theirs] or deployment.info[theirs] for ours, theirs in _TOKEN_PRICES.items()}
    if _scaled(costs["input"], _MILLION) is None:
        return {}
    if not costs["output"] and not re.search("embed|rerank", deployment.mode + deployment.model):
        costs["input"].note("It has no output_cost_per_token, so output is free. Set `price.output`.")
    return without_empty(**{name: _scaled(cost, _MILLION) for name, cost in costs.items()})


def _unit_price(deployment: Deployment) -> Section:
    for ours, theirs, factor, kind in _UNIT_PRICES:
        cost = deployment[theirs] or deployment.info[theirs]
        if cost and re.search(kind, deployment.mode or deployment.model, re.IGNORECASE):
            return without_empty(**{ours: _scaled(cost, factor)})
    return {}


def _scaled(cost: Setting, factor: int) -> float | None:
    """In decimal, so that 0.00000015 a token becomes exactly 0.15 a million."""
    amount = cost.take_literal(_Cost)
    return None if amount is None else float(amount * factor)


def _body(deployment: Deployment) -> Section:
    """Edits apply to the backend's own format, so OpenAI's parameters are kept only where it speaks that."""
    fields = list(deployment["extra_body"].entries().values())
    dropped = []
    if deployment.speaks_openai:
        names = _PARAMETERS + (() if deployment.provider.type in _RELAY_RESPONSES else _CHAT_PARAMETERS)
        fields = [*filter(None, (deployment[name] for name in names)), *fields]
        dropped = [each for each in deployment["additional_drop_params"].items() if _is_editable(each)]
    return without_empty(
        defaults={name: field.take_json() for field in fields if (name := field.check_key(BodyField))},
        remove=[each.take(BodyField) for each in dropped],
    )


def _is_editable(name: Setting) -> bool:
    """LiteLLM can also drop nested fields, and those that the gateway needs."""
    return name.peek().isidentifier() and name.peek().lower() not in ("model", "stream", "n", "best_of")
