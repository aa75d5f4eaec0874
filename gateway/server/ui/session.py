"""`/ui/session`: what the page may offer to this caller."""

from typing import Any

from gateway.core.errors import GatewayError
from gateway.core.patterns import is_pattern
from gateway.pipeline.snapshot import Snapshot
from gateway.routing.catalog import Model


def describe_session(snapshot: Snapshot, secret: str | None) -> dict[str, Any]:
    if snapshot.keyring and not secret:  # Every first visit asks this, so it is no error.
        return {"needs_key": True}
    key, catalog = snapshot.keyring.authenticate(secret), snapshot.catalog
    # A key may have only a part of a model's pattern, and then that part is what it can choose.
    granted = snapshot.config.keys[key.name].models if key else None
    models = []
    for name in dict.fromkeys([*snapshot.config.models, *(granted or ())]):
        try:
            model = catalog.find(name, key)
        except GatewayError:
            continue
        models.append(_choice(name, model))
    return {
        "needs_key": False,
        "key": key.name if key else None,
        "admin": key is None or key.admin,
        "models": models,
        "default_model": catalog.default if any(m["name"] == catalog.default for m in models) else None,
    }


def _choice(name: str, model: Model) -> dict[str, Any]:
    return {
        "name": name,
        "is_pattern": is_pattern(name),
        "generates": bool(model.targets),
        "window": model.window(name),
    }
