"""What tokens, requests, images and audio cost, in USD."""

from typing import NamedTuple

from gateway.config.schema import Price
from gateway.core.usage import Usage

_MILLION = 1_000_000


class Rates(NamedTuple):
    """USD per million tokens, except where the name gives another unit."""

    input: float
    output: float
    cached_input: float
    cache_write: float
    cache_write_1h: float
    audio_input: float | None = None
    audio_output: float | None = None
    image_input: float | None = None
    image_output: float | None = None
    per_request: float = 0.0
    per_image: float = 0.0
    per_minute: float = 0.0
    per_million_characters: float = 0.0

    @property
    def is_by_token(self) -> bool:
        return bool(self.input or self.output)

    @classmethod
    def of(cls, price: Price) -> "Rates":
        """A cache price that is not set is the input price, or twice that for a one-hour write."""
        input = price.input or 0.0
        return cls(
            input,
            price.output,
            input if price.cached_input is None else price.cached_input,
            input if price.cache_write is None else price.cache_write,
            2 * input if price.cache_write_1h is None else price.cache_write_1h,
            per_request=price.per_request or 0.0,
            per_image=price.per_image or 0.0,
            per_minute=price.per_minute or 0.0,
            per_million_characters=price.per_million_characters or 0.0,
        )


def cost(rates: Rates, usage: Usage) -> float:
    cached, written = usage.cached_input or 0, usage.cache_write or 0
    for_an_hour = min(usage.cache_write_1h or 0, written)
    by_token = (
        max((usage.input or 0) - cached - written, 0) * rates.input
        + cached * rates.cached_input
        + (written - for_an_hour) * rates.cache_write
        + for_an_hour * rates.cache_write_1h
        + (usage.output or 0) * rates.output
        + _surcharge(usage.audio_input, rates.audio_input, rates.input)
        + _surcharge(usage.audio_output, rates.audio_output, rates.output)
        + _surcharge(usage.image_input, rates.image_input, rates.input)
        + _surcharge(usage.image_output, rates.image_output, rates.output)
    ) / _MILLION
    if (media := usage.media) is None:
        return by_token + rates.per_request
    return (
        by_token
        + rates.per_request
        + media.images * rates.per_image
        + media.seconds / 60 * rates.per_minute
        + media.characters / _MILLION * rates.per_million_characters
    )


def _surcharge(tokens: int | None, rate: float | None, text_rate: float) -> float:
    return tokens * max(rate - text_rate, 0) if tokens and rate else 0.0


def highest_cost(rates: Rates, prompt: int, output: int) -> float:
    """The most that these tokens can cost, whatever the backend's cache does with the prompt."""
    dearest_input = max(rates.input, rates.cached_input, rates.cache_write, rates.cache_write_1h)
    return (prompt * dearest_input + output * rates.output) / _MILLION
