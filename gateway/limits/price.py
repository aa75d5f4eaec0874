"""What tokens cost, in USD."""

from gateway.config.schema import Price
from gateway.core.usage import Usage

_MILLION = 1_000_000


def cost(price: Price, usage: Usage) -> float:
    """Cache reads and writes without a price of their own cost as much as other input."""
    cached, written = usage.cached_input or 0, usage.cache_write or 0
    fresh = max((usage.input or 0) - cached - written, 0)
    return (
        fresh * price.input
        + cached * (price.input if price.cached_input is None else price.cached_input)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + (usage.output or 0) * price.output
    ) / _MILLION


def highest_cost(price: Price, prompt: int, output: int) -> float:
    """The most that these tokens can cost, whatever the backend's cache does with the prompt."""
    dearest_input = max(price.input, price.cached_input or 0, price.cache_write or 0)
    return (prompt * dearest_input + output * price.output) / _MILLION
