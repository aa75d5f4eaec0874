"""Which engine is at a URL, for `gateway serve --backend`."""

from typing import Any

from pydantic import SecretStr

from gateway.backends.openai import OpenAI
from gateway.config.schema import OpenAISettings, TimeoutSettings
from gateway.core.errors import GatewayError
from gateway.wire.http import HttpClient

_TIMEOUTS = TimeoutSettings(first_byte=10.0, idle=10.0)
_UNIQUE_ROUTES = (
    ("ollama", "/api/version", "version"),
    ("llamacpp", "/props", "default_generation_settings"),
    ("sglang", "/get_model_info", "tokenizer_path"),
)
"""A route that only one engine has, and a field of its answer."""


async def detect(url: str, http: HttpClient, api_key: str | None = None) -> str:
    """The backend type that suits a server. One that cannot be reached is a `GatewayError`."""
    key = SecretStr(api_key) if api_key else None
    server = OpenAI(url, OpenAISettings(type="openai", url=url, api_key=key, timeouts=_TIMEOUTS), http)
    if server.tokenizer is None:  # OpenAI itself.
        return "openai"
    match await _get(server, server.route("/models")):
        case {"data": [{"owned_by": str(owner)}, *_]} if owner in ("vllm", "sglang", "llamacpp"):
            return owner
    for engine, route, field in _UNIQUE_ROUTES:
        if field in await _get(server, server.root + route):
            return engine
    return "openai"


async def _get(server: OpenAI, path: str) -> dict[str, Any]:
    try:
        return await server.client.call(path, dict[str, Any])
    except GatewayError as error:
        # A 503 is an engine that is still loading. A guess made now would never be corrected.
        if error.fault in ("connect", "first_byte") or error.status == 503:
            raise
        return {}
