"""Anthropic's own API, and servers that speak it."""

from urllib.parse import quote

import msgspec

from gateway.backends.base import Headers, ModelInfo, path_segment
from gateway.backends.provider import ProviderBackend
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError
from gateway.core.tokens import Tokenized
from gateway.protocols.anthropic.counting import count_body, read_count
from gateway.protocols.anthropic.relay import MessagesRelay
from gateway.protocols.anthropic.translator import AnthropicTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.wire.http import HttpClient, HttpRequest, HttpResponse

DEFAULT_VERSION = "2023-06-01"
_MAX_PAGES = 20


class _Model(msgspec.Struct):
    id: str
    max_input_tokens: int | None = None

    def info(self) -> ModelInfo:
        return ModelInfo(self.id, self.max_input_tokens or None)


class _Page(msgspec.Struct):
    data: list[_Model]
    has_more: bool = False


class Anthropic(ProviderBackend):
    provider = "anthropic"
    default_url = "https://api.anthropic.com"

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        translator = AnthropicTranslator()
        self.codecs = {Api.MESSAGES: MessagesRelay(), Api.CHAT: translator, Api.RESPONSES: translator}
        self._root = self.base_path.removesuffix("/v1") + "/v1"
        self._betas = self.headers.pop("anthropic-beta", None)

    def key_headers(self) -> dict[str, str]:
        return {"x-api-key": self.api_key} if self.api_key else {}

    async def authorize(self, request: HttpRequest) -> None:
        headers = request.headers
        headers.setdefault("anthropic-version", DEFAULT_VERSION)
        if self._betas:  # They join the client's, whose body may depend on its own.
            headers["anthropic-beta"] = ",".join(filter(None, (headers.get("anthropic-beta"), self._betas)))

    def path(self, payload: Payload) -> str:
        return f"{self._root}/messages"

    async def generate_once(self, payload: Payload, headers: Headers) -> HttpResponse:
        return await super().generate_once(payload, _headers_for(payload, headers))

    def can_count(self, payload: Payload) -> bool:
        return True

    async def count_once(self, payload: Payload, headers: Headers) -> Tokenized:
        path, body = f"{self._root}/messages/count_tokens", bytes(count_body(payload))
        response = await self.send("POST", path, body, _headers_for(payload, headers))
        return read_count(payload, await response.read())

    async def models(self) -> list[ModelInfo] | None:
        models: list[ModelInfo] = []
        for _ in range(_MAX_PAGES):
            after = f"&after_id={quote(models[-1].id, safe='')}" if models else ""
            try:
                page = await self.call("GET", f"{self._root}/models?limit=1000{after}", into=_Page)
            except GatewayError as error:
                if error.status in (404, 405):
                    return None
                raise
            models += [model.info() for model in page.data]
            if not page.has_more or not page.data:
                break
        return models

    async def model(self, name: str) -> ModelInfo | None:
        """Asks for it by name, since the list leaves out aliases."""
        try:
            return (await self.call("GET", f"{self._root}/models/{path_segment(name)}", into=_Model)).info()
        except GatewayError as error:
            if error.status not in (404, 405):
                raise
        return await super().model(name)  # Other servers of this API have only the list.

    def health_path(self) -> str:
        return f"{self._root}/models?limit=1"


def _headers_for(payload: Payload, headers: Headers) -> Headers:
    """A client's version describes its own body. A translated one is written for the default version."""
    if payload.request.api is Api.MESSAGES:
        return headers
    return {name: value for name, value in headers.items() if name != "anthropic-version"}
