"""`/ui/cost`: what an answer cost, from the usage that came with it. It needs no database."""

from collections.abc import Mapping

from gateway.auth.keys import Key
from gateway.core.errors import invalid_request
from gateway.core.usage import Usage
from gateway.routing.catalog import Catalog
from gateway.server.ui.status import sample_payload

_MAX_DIGITS = 10


def describe_cost(catalog: Catalog, key: Key | None, query: Mapping[str, str]) -> dict[str, float | None]:
    """The cost is null without a price, or if the targets that may have answered have different ones."""
    name = catalog.resolve(query.get("model", ""))
    usage = Usage(
        input=_tokens(query, "input"),
        output=_tokens(query, "output"),
        cached_input=_tokens(query, "cached_input"),
        cache_write=_tokens(query, "cache_write"),
        service_tier=query.get("service_tier", "")[:32] or None,
    )
    answered_by = query.get("answered_by")
    targets = [
        target
        for target in catalog.find(name, key).targets_for({}, key)
        if target.pool.backend.name == query.get("backend") and target.pricing.is_loaded
    ]
    # A model and its fallback can share a backend.
    targets = [target for target in targets if target.model_for(name) == answered_by] or targets
    costs = {target.pricing.cost(sample_payload(target, name), answered_by, usage) for target in targets}
    has_price = costs != {None}
    return {"cost_usd": costs.pop() if len(costs) == 1 else None, "has_price": has_price}


def _tokens(query: Mapping[str, str], name: str) -> int:
    if not (text := query.get(name, "0")).isdecimal() or len(text) > _MAX_DIGITS:
        raise invalid_request(f"{name}: must be a number of tokens.", name)
    return int(text)
