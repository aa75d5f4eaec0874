"""What the adapters of providers' APIs share: counting, embedding in batches, and refused hints."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TypeVar

from gateway.backends.base import Backend, Headers
from gateway.backends.batches import embed_in_batches
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError
from gateway.core.tokens import Tokenized
from gateway.protocols.embeddings import Embeddings
from gateway.protocols.format import Format, Payload
from gateway.protocols.remedies import Remedy
from gateway.wire.http import HttpClient, HttpResponse

T = TypeVar("T")

_MAX_MODELS_REMEMBERED = 256


class ProviderBackend(Backend):
    """Learns which hints each model refuses, so that only the first such request is sent again."""

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self._learned: dict[tuple[Format, str], tuple[Remedy, ...]] = {}

    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        if isinstance(payload.format, Embeddings):
            return await embed_in_batches(self, payload, payload.format, headers)
        return await self._with_remedies(self.generate_once, payload, headers)

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        return await self._with_remedies(self.count_once, payload, headers)

    def generate_once(self, payload: Payload, headers: Headers) -> Awaitable[HttpResponse]:
        return super().generate(payload, headers)

    def count_once(self, payload: Payload, headers: Headers) -> Awaitable[Tokenized]:
        return super().count(payload, headers)

    async def _with_remedies(
        self, send: Callable[[Payload, Headers], Awaitable[T]], payload: Payload, headers: Headers
    ) -> T:
        key = (payload.format, payload.model)
        applied = self._learned.get(key, ())
        body = payload.format.refit(payload)
        for known in applied:
            body = known(body)
        while True:
            try:
                answer = await send(payload if body is payload.body else replace(payload, body=body), headers)
            except GatewayError as error:
                remedy = _remedy_for(error, payload.format)
                if remedy is None or remedy in applied or (remedied := remedy(body)) is body:
                    raise
                body, applied = remedied, (*applied, remedy)
            else:
                if applied:
                    self._learn(key, applied)
                return answer

    def _learn(self, key: tuple[Format, str], remedies: tuple[Remedy, ...]) -> None:
        self._learned[key] = remedies
        if len(self._learned) > _MAX_MODELS_REMEMBERED:
            del self._learned[next(iter(self._learned))]


def _remedy_for(error: GatewayError, format: Format) -> Remedy | None:
    found = (remedy for wording, remedy in format.remedies.items() if re.search(wording, error.message))
    return next(found, None) if error.status == 400 else None
