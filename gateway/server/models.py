"""`/v1/models` in OpenAI's format. A client that sends `anthropic-version` also gets Anthropic's fields."""

import time
from typing import Any

from gateway.auth.keys import Key
from gateway.routing.catalog import Catalog, Model

_STARTED = int(time.time())


def list_models(catalog: Catalog, key: Key | None, for_anthropic: bool) -> dict[str, Any]:
    named = (
        (model, name) for model in catalog.listed_for(key) for name in (model.name, *model.settings.aliases)
    )
    data = [describe_model(model, name, for_anthropic) for model, name in named]
    if not for_anthropic:
        return {"object": "list", "data": data}
    first, last = (data[0]["id"], data[-1]["id"]) if data else (None, None)
    return {"object": "list", "data": data, "has_more": False, "first_id": first, "last_id": last}


def describe_model(model: Model, name: str, for_anthropic: bool) -> dict[str, Any]:
    entry = {"id": name, "object": "model", "created": _STARTED, "owned_by": "token-gateway"}
    if (window := model.window(model.name if name in model.settings.aliases else name)) is not None:
        entry["max_model_len"] = window
    if for_anthropic:
        created_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(_STARTED))
        entry.update(type="model", display_name=name, created_at=created_at, max_input_tokens=window)
    return entry
