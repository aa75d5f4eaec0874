"""`/ui/session`: the caller's key, and the models that the page may offer."""

from typing import Any

from gateway.auth.keys import Key
from gateway.core.errors import GatewayError
from gateway.core.patterns import is_pattern
from gateway.pipeline.snapshot import Snapshot
from gateway.routing.catalog import Model


async def describe_session(snapshot: Snapshot, secret: str | None) -> dict[str, Any]:
    if not (secret or snapshot.keyring.allows_anonymous):  # A first visit has no key yet, which is no error.
        return {"needs_key": True}
    key, catalog = await snapshot.keyring.authenticate(secret), snapshot.catalog
    # A key's own list can be narrower than a model's pattern, such as `gpt-4o` under `gpt-*`.
    granted = [name for access in key.access for name in access.models or ()] if key else []
    models = []
    for name in dict.fromkeys([*snapshot.config.models, *map(catalog.resolve, granted)]):
        try:
            model = catalog.find(name, key)
        except GatewayError:
            continue
        models.append(_describe_model(name, model, key))
    return {
        "needs_key": False,
        "key": key.name if key else None,
        "user": key.user if key else None,
        "admin": key is None or key.admin,
        "manage": key is not None and key.manage,
        "database": snapshot.config.database is not None,
        "models": models,
        "default_model": catalog.default if any(m["name"] == catalog.default for m in models) else None,
    }


def _describe_model(name: str, model: Model, key: Key | None) -> dict[str, Any]:
    targets = [target for target in model.targets if target.accepts({}, key)]
    targets.sort(key=lambda target: (target.tier, -(target.window(name) or 0)))
    return {
        "name": name,
        "is_pattern": is_pattern(name),
        "generates": bool(model.targets),
        "window": model.window(name),
        # Of the targets that the page's requests can reach, in the order that they are tried.
        # None is a window that is not known.
        "windows": list(dict.fromkeys(target.window(name) for target in targets)),
        "clamps_max_tokens": model.settings.clamp_max_tokens,
    }
