"""Builds a configuration from `--backend` flags."""

import asyncio
import logging
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from gateway.backends.base import ModelInfo
from gateway.backends.detect import detect
from gateway.backends.registry import create_backend
from gateway.config.defaults import default_tokenizer
from gateway.config.loading import build_config, load_config
from gateway.config.schema import Config
from gateway.core.errors import GatewayError, SetupError
from gateway.server.reloading import ConfigSource
from gateway.wire.client import create_client
from gateway.wire.http import HttpClient

ENGINE_KEY_VARIABLE = "GATEWAY_BACKEND_API_KEY"
PROVIDER_KEY_VARIABLES = {
    "openai": ("OPENAI_API_KEY",),
    "anthropic": ("ANTHROPIC_API_KEY",),
    "gemini": ("GEMINI_API_KEY", "GOOGLE_API_KEY"),
}
LOOKUP_TIMEOUT = 5.0
RETRY_INTERVAL = 2.0

logger = logging.getLogger(__name__)


@dataclass
class _FlagBackend:
    name: str
    settings: dict[str, str]
    models: list[ModelInfo] | None = None
    """None until the backend has answered."""


class BackendFlags(ConfigSource):
    """An engine that is down at start serves every model name, and is polled until it lists its models."""

    def __init__(self, values: list[str], path: Path | None, flags: Mapping[str, Any]) -> None:
        super().__init__(path, flags)
        self._backends = list({flag.name: flag for flag in map(_parse_flag, values)}.values())
        self._polled_at = time.monotonic()

    def load(self) -> Config:
        self.read(self._flags)  # Reports configuration errors before any backend is called.
        asyncio.run(self._poll())
        for flag in self._backends:
            if flag.models is None:
                logger.warning("The backend %s does not answer yet. It will be asked again.", flag.name)
        return super().load()

    async def has_changed(self) -> bool:
        is_due = time.monotonic() - self._polled_at > RETRY_INTERVAL
        return (is_due and await self._poll()) or await super().has_changed()

    def read(self, flags: Mapping[str, Any]) -> Config:
        served: dict[str, list[str]] = {}
        for flag in self._backends:
            names = [name for model in flag.models or () for name in (model.id, model.alias) if name]
            for name in dict.fromkeys(names or ["*"]):
                served.setdefault(name, []).append(flag.name)
        providers = [flag.name for flag in self._backends if flag.name in PROVIDER_KEY_VARIABLES]
        if providers:
            served["*"] = providers[:1]  # A provider also serves aliases that it does not list.
        backends = {flag.name: flag.settings for flag in self._backends}
        if self._path is not None:
            return load_config(self._path, flags, backends, served)
        targets = {
            name: {"backend": name, "tokenizer": default_tokenizer(settings["type"])}
            for name, settings in backends.items()
        }
        models = {model: {"targets": [targets[name] for name in names]} for model, names in served.items()}
        data = {"backends": backends, "models": models}
        listed = {model.id for flag in self._backends for model in flag.models or ()}
        return build_config({**data, "default_model": listed.pop() if len(listed) == 1 else None}, flags)

    async def _poll(self) -> bool:
        """Poll the backends that have not answered yet. Returns True if one of them now has."""
        waiting = [flag for flag in self._backends if flag.models is None]
        if waiting:
            http = create_client()
            try:
                await asyncio.gather(*(_fetch_models(flag, http) for flag in waiting))
            finally:
                await http.close()
        self._polled_at = time.monotonic()
        return any(flag.models is not None for flag in waiting)


def _parse_flag(value: str) -> _FlagBackend:
    kind = value.lower()
    if kind == "embedded":
        return _FlagBackend(kind, {"type": kind})
    if variables := PROVIDER_KEY_VARIABLES.get(kind):
        variable = next((name for name in variables if os.environ.get(name)), None)
        if variable is None:
            raise SetupError(f"--backend {value} needs the variable {variables[0]}.")
        return _FlagBackend(kind, {"type": kind, "api_key": os.environ[variable]})
    try:
        url = urlsplit(value)
        host, port = url.hostname, url.port
    except ValueError:
        host = None
    if not host or url.scheme not in ("http", "https"):
        choices = ", ".join([*PROVIDER_KEY_VARIABLES, "embedded"])
        raise SetupError(f"--backend takes a URL such as http://localhost:8000, or one of: {choices}.")
    settings = {"type": "openai", "url": value}
    if os.environ.get(ENGINE_KEY_VARIABLE):
        settings["api_key"] = os.environ[ENGINE_KEY_VARIABLE]
    parts = [host.replace(":", "-"), str(port or ""), *url.path.split("/")]
    return _FlagBackend("-".join(part for part in parts if part not in ("", "v1")), settings)


async def _fetch_models(flag: _FlagBackend, http: HttpClient) -> None:
    url = flag.settings.get("url")
    try:
        async with asyncio.timeout(LOOKUP_TIMEOUT):
            if url:
                flag.settings["type"] = await detect(url, http, flag.settings.get("api_key"))
            config = build_config({"backends": {"it": flag.settings}, "models": {"*": {"targets": ["it"]}}})
            listed = await create_backend(flag.name, config.backends["it"], http).models() or []
    except TimeoutError:
        flag.models = None if url else []
    except GatewayError as error:
        # An engine that is down is polled again. A provider can be served without its list of models.
        flag.models = None if url and error.status >= 500 else []
        if error.status == 401:
            hint = f" Set {ENGINE_KEY_VARIABLE} to its key." if url else ""
            logger.warning("The backend %s refused the gateway's credentials.%s", flag.name, hint)
    else:
        flag.models = listed
