"""Anthropic's own API, and servers that speak it."""

from urllib.parse import quote

import msgspec

from gateway.backends.base import Headers, ModelInfo
from gateway.backends.client import ApiProfile, path_segment
from gateway.backends.http_backend import HttpBackend, read_count
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError, unsupported
from gateway.core.retry import is_missing_route
from gateway.core.tokens import Tokenized
from gateway.protocols.anthropic.counting import count_body
from gateway.protocols.anthropic.relay import MessagesRelay
from gateway.protocols.anthropic.translator import AnthropicTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import CHAT_APIS, Api
from gateway.wire.http import HttpClient, HttpResponse

CLAUDE_CODECS = dict.fromkeys(CHAT_APIS, AnthropicTranslator()) | {Api.MESSAGES: MessagesRelay()}
_DEFAULT_VERSION = "2023-06-01"
_MAX_PAGES = 20


class _Model(msgspec.Struct):
    id: str
    max_input_tokens: int | None = None

    def info(self) -> ModelInfo:
        return ModelInfo(self.id, self.max_input_tokens or None)


class _Page(msgspec.Struct):
    data: list[_Model]
    has_more: bool = False


class Anthropic(HttpBackend):
    provider = "anthropic"
    profile = ApiProfile("https://api.anthropic.com", key_header="x-api-key")
    codecs = CLAUDE_CODECS

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self._root = self.client.base_path.removesuffix("/v1") + "/v1"
        self.health_path = f"{self._root}/models?limit=1"
        self._betas = self.client.headers.pop("anthropic-beta", None)
        self.client.default_headers["anthropic-version"] = _DEFAULT_VERSION
        if self._betas:
            self.client.default_headers["anthropic-beta"] = self._betas

    def path(self, payload: Payload) -> str:
        return f"{self._root}/messages"

    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        return await self.post(self.path(payload), payload, self._headers(payload, headers))

    def can_count(self, payload: Payload) -> bool:
        return True

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        path = f"{self._root}/messages/count_tokens"
        try:
            response = await self.post(path, payload, self._headers(payload, headers), count_body)
        except GatewayError as error:
            if not is_missing_route(error):
                raise
            message = f"The backend {self.name!r} has no route that counts tokens. Set `tokenizer`."
            raise unsupported(message) from None
        return await read_count(payload, response)

    async def models(self) -> list[ModelInfo] | None:
        models: list[ModelInfo] = []
        for _ in range(_MAX_PAGES):
            after = f"&after_id={quote(models[-1].id, safe='')}" if models else ""
            try:
                page = await self.client.call(f"{self._root}/models?limit=1000{after}", _Page)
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
            return (await self.client.call(f"{self._root}/models/{path_segment(name)}", _Model)).info()
        except GatewayError as error:
            if error.status not in (404, 405):
                raise
        return await super().model(name)  # Other servers of this API have only the list.

    def _headers(self, payload: Payload, headers: Headers) -> Headers:
        sent = dict(headers)
        if payload.request.api is not Api.MESSAGES:
            sent.pop("anthropic-version", None)  # A translated body is written for the default version.
        if self._betas:
            sent["anthropic-beta"] = ",".join(filter(None, (sent.get("anthropic-beta"), self._betas)))
        return sent
