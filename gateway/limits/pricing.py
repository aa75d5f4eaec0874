"""One target's prices: those of the file or, without any, its provider's."""

import asyncio
import re
import time
from importlib import import_module

from msgspec.structs import replace

from gateway.config.schema import BackendSettings, Price
from gateway.config.vendors import PRICE_SOURCES
from gateway.core.usage import Usage
from gateway.limits.price import Rates, cost
from gateway.protocols.payload import Payload

_PRICED_OPTIONS = ("service_tier", "speed")
_ONE_HOUR = re.compile(rb'"ttl"\s*:\s*"1h"')
_MAX_NAME = 256


class Pricing:
    def __init__(self, price: Price | None, backend: BackendSettings) -> None:
        self._fixed = None if price is None else Rates.of(price)
        self._provider = PRICE_SOURCES.get(backend.type) if price is None else None
        self._url = backend.url if backend.type in ("openai", "anthropic") else None
        """These types also stand for other providers of their APIs."""
        self.is_loaded = self._provider is None

    @property
    def has_source(self) -> bool:
        return self._fixed is not None or self._provider is not None

    def charges_like(self, other: "Pricing") -> bool:
        return (
            self._fixed == other._fixed
            and self._provider == other._provider
            and self.is_loaded == other.is_loaded
        )

    async def load(self) -> None:
        """The catalogue takes a third of a second, so it is read when it is first needed, on a thread."""
        catalog = await asyncio.to_thread(import_module, "gateway.limits.price_catalog")
        self._provider = (self._url and catalog.provider_at(self._url)) or self._provider
        self.is_loaded = True

    def highest_rates(self, payload: Payload, prompt: int) -> Rates | None:
        """For a reservation. None if the model has no price."""
        rates = self.rates(payload.model, prompt, _options(payload))
        return rates if rates is None or _asks_for_an_hour(payload) else rates._replace(cache_write_1h=0.0)

    def cost(self, payload: Payload, answered_by: str | None, usage: Usage) -> float | None:
        """By the model that answered, where the catalogue knows its name. None if there is no price."""
        rates = self._fixed
        if self._provider is not None:
            names = [name for name in (answered_by, payload.model) if name]
            if self._provider == "aws":
                names.reverse()  # Only the requested id shows the region, whose price differs.
            options = _options(payload, usage.service_tier)
            rates = next(filter(None, (self.rates(name, usage.input or 0, options) for name in names)), None)
        if rates is None:
            return None
        if usage.cache_write and usage.cache_write_1h is None and _asks_for_an_hour(payload):
            usage = replace(usage, cache_write_1h=usage.cache_write)
        return cost(rates, usage)

    def rates(self, model: str, prompt: int = 0, options: tuple[tuple[str, str], ...] = ()) -> Rates | None:
        if self._provider is None:
            return self._fixed
        from gateway.limits.price_catalog import PERIOD, find_tiers

        name = model.removeprefix("models/")[:_MAX_NAME]
        tiers = find_tiers(self._provider, name, int(time.time()) // PERIOD, options)
        return next((rates for start, rates in tiers.items() if prompt > start), None)


def _options(payload: Payload, served_tier: str | None = None) -> tuple[tuple[str, str], ...]:
    options = {name: payload.body.get(name) for name in _PRICED_OPTIONS if name in payload.body}
    if served_tier is not None:
        options["service_tier"] = served_tier
    return tuple((name, str(value)[:32]) for name, value in options.items())


def _asks_for_an_hour(payload: Payload) -> bool:
    return _ONE_HOUR.search(bytes(payload.body)) is not None
