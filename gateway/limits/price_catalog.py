"""Providers' prices, from the copy that comes with `genai-prices`. Nothing is ever fetched."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache, lru_cache
from typing import Any

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice, Provider, TieredPrices

from gateway.config.schema import Price
from gateway.limits.price import Rates

PERIOD = 900
"""Seconds. Some prices depend on the time of day, and change only at a quarter of an hour."""

_PROVIDERS = get_snapshot().providers
_BASE_PRICES = ("input_mtok", "audio_hours", "input_mchars")
_FIELDS = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cached_input": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}


@cache
def provider_at(url: str) -> str | None:
    return next((provider.id for provider in _PROVIDERS if re.match(provider.api_pattern, url)), None)


@lru_cache(1024)
def find_tiers(
    provider: str, model: str, period: int, options: tuple[tuple[str, str], ...]
) -> Mapping[int, Rates]:
    """A model's rates, by the prompt length above which they apply, the longest first. Empty if it has none.

    `options` are those of the request that change the price, such as `service_tier`.
    """
    found = _provider(provider).find_model(model, all_providers=_PROVIDERS)
    if found is None:
        return {}
    prices = found.get_prices(datetime.fromtimestamp(period * PERIOD, UTC), dict(options))
    is_free = model.endswith(":free") or found.id == "moderation"
    if not is_free and all(getattr(prices, name) is None for name in _BASE_PRICES):
        return {}
    tiered = [each for name in _FIELDS.values() if isinstance(each := getattr(prices, name), TieredPrices)]
    starts = {-1, *(tier.start for each in tiered for tier in each.tiers)}
    return {start: _rates(prices, start + 1) for start in sorted(starts, reverse=True)}


def _provider(id: str) -> Provider:
    return next(provider for provider in _PROVIDERS if provider.id == id)


def _rates(prices: ModelPrice, prompt: int) -> Rates:
    def rate(name: str) -> float | None:
        price = getattr(prices, name)
        if isinstance(price, TieredPrices):
            price = [price.base, *(tier.price for tier in price.tiers if prompt > tier.start)][-1]
        return None if price is None else float(price)

    stated: dict[str, Any] = {
        field: each for field, name in _FIELDS.items() if (each := rate(name)) is not None
    }
    rates = Rates.of(Price.model_construct(**{"input": 0.0, **stated}))
    return rates._replace(
        audio_input=rate("input_audio_mtok"),
        audio_output=rate("output_audio_mtok"),
        image_input=rate("input_image_mtok"),
        image_output=rate("output_image_mtok"),
        per_minute=(rate("audio_hours") or 0.0) / 60,
        per_million_characters=rate("input_mchars") or 0.0,
    )
