"""Ollama, on its native routes."""

import re
from typing import Any

from msgspec import Struct

from gateway.backends.base import ModelInfo
from gateway.backends.http_backend import HttpBackend
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError
from gateway.protocols.embeddings import Embeddings
from gateway.protocols.ollama.completions import OllamaCompletions
from gateway.protocols.ollama.embeddings import OllamaEmbedder
from gateway.protocols.ollama.translator import OllamaTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import CHAT_APIS, Api
from gateway.wire.http import HttpClient

_ROUTES = {Api.COMPLETIONS: "generate", Api.EMBEDDINGS: OllamaEmbedder.action}
_NUM_CTX = re.compile(r"^num_ctx\s+(\d{1,9})\s*$", re.MULTILINE)


class _Model(Struct):
    name: str
    context_length: int | None = None


class _Models(Struct):
    models: list[_Model] | None = None


class _Description(Struct):
    parameters: str = ""
    model_info: dict[str, Any] = {}


class Ollama(HttpBackend):
    provider = "ollama"
    is_engine = True
    codecs = dict.fromkeys(CHAT_APIS, OllamaTranslator()) | {
        Api.COMPLETIONS: OllamaCompletions(),
        Api.EMBEDDINGS: Embeddings(lambda model: OllamaEmbedder()),
    }

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self._api = self.client.base_path.removesuffix("/v1").removesuffix("/api") + "/api"
        self.health_path = f"{self._api}/version"

    def path(self, payload: Payload) -> str:
        return f"{self._api}/{_ROUTES.get(payload.request.api, 'chat')}"

    async def models(self) -> list[ModelInfo]:
        installed, windows = await self._list("tags"), await self._loaded_windows()
        return [
            ModelInfo(model.name, windows.get(_canonical(model.name)), model.name.removesuffix(":latest"))
            for model in installed
        ]

    async def model(self, name: str) -> ModelInfo | None:
        info = next((m for m in await self.models() if _canonical(m.id) == _canonical(name)), None)
        if info is not None and info.context_window is None:
            info.context_window = await self._configured_window(info.id)
        return info

    async def _list(self, route: str) -> list[_Model]:
        return (await self.client.call(f"{self._api}/{route}", _Models)).models or []

    async def _loaded_windows(self) -> dict[str, int | None]:
        try:
            return {_canonical(model.name): model.context_length for model in await self._list("ps")}
        except GatewayError as error:
            if error.fault != "status":
                raise
            return {}  # Hosted Ollama does not tell what it has loaded.

    async def _configured_window(self, name: str) -> int | None:
        """Without a `num_ctx`, the window depends on the server's settings and memory, not on the model."""
        shown = await self.client.call(f"{self._api}/show", _Description, {"model": name})
        if not (match := _NUM_CTX.search(shown.parameters)):
            return None
        trained = shown.model_info.get(f"{shown.model_info.get('general.architecture')}.context_length")
        return min(int(match[1]), trained) if isinstance(trained, int) else int(match[1])


def _canonical(name: str) -> str:
    return name.lower().removesuffix(":latest")
