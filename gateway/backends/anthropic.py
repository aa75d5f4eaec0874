"""Anthropic's own API, and servers that speak it."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar
from urllib.parse import quote

import msgspec

from gateway.backends.base import Backend, Headers, ModelInfo, path_segment
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError
from gateway.core.tokens import Tokenized
from gateway.protocols.anthropic.counting import count_body, read_count
from gateway.protocols.anthropic.relay import MessagesRelay
from gateway.protocols.anthropic.remedies import Remedy, remedy_for
from gateway.protocols.anthropic.thinking import refit_budget
from gateway.protocols.anthropic.translator import AnthropicTranslator
from gateway.protocols.format import Payload
from gateway.protocols.request import Api
from gateway.wire.http import HttpClient, HttpRequest, HttpResponse

T = TypeVar("T")

DEFAULT_VERSION = "2023-06-01"
_MAX_PAGES = 20
_MAX_MODELS_REMEMBERED = 256


class _Model(msgspec.Struct):
    id: str
    max_input_tokens: int | None = None

    def info(self) -> ModelInfo:
        return ModelInfo(self.id, self.max_input_tokens or None)


class _Page(msgspec.Struct):
    data: list[_Model]
    has_more: bool = False


class Refusals:
    """Learns which hints each model refuses, so that only its first translated request is sent twice."""

    def __init__(self) -> None:
        self._remedies: dict[str, tuple[Remedy, ...]] = {}

    async def avoiding(self, payload: Payload, send: Callable[[Payload], Awaitable[T]]) -> T:
        payload = refit_budget(payload)
        if payload.request.api is Api.MESSAGES:
            return await send(payload)  # This client chose Anthropic's fields itself.
        remedies = self._remedies.get(payload.model, ())
        for known in remedies:
            payload = replace(payload, body=known(payload.body))
        while True:
            try:
                answer = await send(payload)
            except GatewayError as error:
                remedy = remedy_for(error)
                if remedy is None or remedy in remedies or (body := remedy(payload.body)) is payload.body:
                    raise
                payload, remedies = replace(payload, body=body), (*remedies, remedy)
            else:
                self._remember(payload.model, remedies)
                return answer

    def _remember(self, model: str, remedies: tuple[Remedy, ...]) -> None:
        if remedies:
            self._remedies[model] = remedies
            if len(self._remedies) > _MAX_MODELS_REMEMBERED:
                del self._remedies[next(iter(self._remedies))]


class Anthropic(Backend):
    provider = "anthropic"
    default_url = "https://api.anthropic.com"

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        translator = AnthropicTranslator()
        self.formats = {Api.MESSAGES: MessagesRelay(), Api.CHAT: translator, Api.RESPONSES: translator}
        self._root = self.base_path.removesuffix("/v1") + "/v1"
        self._betas = self.headers.pop("anthropic-beta", None)
        self._refusals = Refusals()

    def key_headers(self) -> dict[str, str]:
        return {"x-api-key": self.api_key} if self.api_key else {}

    async def authorize(self, request: HttpRequest) -> None:
        headers = request.headers
        headers.setdefault("anthropic-version", DEFAULT_VERSION)
        if self._betas:  # They join the client's, whose body may depend on its own.
            headers["anthropic-beta"] = ",".join(filter(None, (headers.get("anthropic-beta"), self._betas)))

    def path(self, payload: Payload) -> str:
        return f"{self._root}/messages"

    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        generate = super().generate
        return await self._refusals.avoiding(
            refit_budget(payload), lambda payload: generate(payload, headers)
        )

    def counts(self, payload: Payload) -> bool:
        return True

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        async def count(payload: Payload) -> Tokenized:
            body = bytes(count_body(payload))
            response = await self.send("POST", f"{self._root}/messages/count_tokens", body, headers)
            return read_count(payload, await response.read())

        return await self._refusals.avoiding(payload, count)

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
