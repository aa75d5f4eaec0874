"""What tokens cost, in USD."""

from typing import NamedTuple

from gateway.config.schema import Price
from gateway.core.usage import Usage

_MILLION = 1_000_000


class Rates(NamedTuple):
    """USD per million tokens."""

    input: float
    output: float
    cached_input: float
    cache_write: float
    cache_write_1h: float
    audio_input: float | None = None
    audio_output: float | None = None

    @classmethod
    def of(cls, price: Price) -> "Rates":
        """The cache costs as much as other input where it has no price, and twice that for an hour."""
        return cls(
            price.input,
            price.output,
            price.input if price.cached_input is None else price.cached_input,
            price.input if price.cache_write is None else price.cache_write,
            2 * price.input if price.cache_write_1h is None else price.cache_write_1h,
        )


def cost(rates: Rates, usage: Usage) -> float:
    cached, written = usage.cached_input or 0, usage.cache_write or 0
    for_an_hour = min(usage.cache_write_1h or 0, written)
    return (
        max((usage.input or 0) - cached - written, 0) * rates.input
        + cached * rates.cached_input
        + (written - for_an_hour) * rates.cache_write
        + for_an_hour * rates.cache_write_1h
        + (usage.output or 0) * rates.output
        + _surcharge(usage.audio_input, rates.audio_input, rates.input)
        + _surcharge(usage.audio_output, rates.audio_output, rates.output)
    ) / _MILLION


def _surcharge(tokens: int | None, rate: float | None, text_rate: float) -> float:
    return tokens * max(rate - text_rate, 0) if tokens and rate else 0.0


def highest_cost(rates: Rates, prompt: int, output: int) -> float:
    """The most that these tokens can cost, whatever the backend's cache does with the prompt."""
    dearest_input = max(rates.input, rates.cached_input, rates.cache_write, rates.cache_write_1h)
    return (prompt * dearest_input + output * rates.output) / _MILLION
