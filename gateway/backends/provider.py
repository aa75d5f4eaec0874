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
from gateway.protocols.codec import BackendCodec
from gateway.protocols.embeddings import Embeddings
from gateway.protocols.payload import Payload
from gateway.protocols.retry_rewrites import RetryRewrite, RetryRewrites
from gateway.wire.http import HttpClient, HttpResponse
from gateway.wire.json_object import JsonObject

T = TypeVar("T")

_MAX_MODELS_REMEMBERED = 256


class ProviderBackend(Backend):
    """Learns which hints each model refuses, so that only the first such request is sent again."""

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self._learned: dict[tuple[BackendCodec, str], RetryRewrites] = {}

    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        if isinstance(payload.codec, Embeddings):
            return await embed_in_batches(self, payload, payload.codec, headers)
        return await self._with_retry_rewrites(self.generate_once, payload, headers)

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        return await self._with_retry_rewrites(self.count_once, payload, headers)

    def generate_once(self, payload: Payload, headers: Headers) -> Awaitable[HttpResponse]:
        return super().generate(payload, headers)

    def count_once(self, payload: Payload, headers: Headers) -> Awaitable[Tokenized]:
        return super().count(payload, headers)

    async def _with_retry_rewrites(
        self, send: Callable[[Payload, Headers], Awaitable[T]], payload: Payload, headers: Headers
    ) -> T:
        key = (payload.codec, payload.model)
        applied = self._learned.get(key, ())
        body = payload.codec.refit(payload)
        for known in applied:
            body = known.change(body)
        while True:
            try:
                answer = await send(payload if body is payload.body else replace(payload, body=body), headers)
            except GatewayError as error:
                untried = [rewrite for rewrite in payload.codec.retry_rewrites if rewrite not in applied]
                if (found := _rewrite_for(error, untried, body)) is None:
                    raise
                rewrite, body = found
                applied = (*applied, rewrite)
            else:
                if applied:
                    self._learn(key, applied)
                return answer

    def _learn(self, key: tuple[BackendCodec, str], retry_rewrites: RetryRewrites) -> None:
        if lasting := tuple(rewrite for rewrite in retry_rewrites if rewrite.is_learned):
            self._learned[key] = lasting
        if len(self._learned) > _MAX_MODELS_REMEMBERED:
            del self._learned[next(iter(self._learned))]


def _rewrite_for(
    error: GatewayError, retry_rewrites: list[RetryRewrite], body: JsonObject
) -> tuple[RetryRewrite, JsonObject] | None:
    """The rewrite to try, and the body that it makes."""
    if error.status != 400:
        return None
    for rewrite in retry_rewrites:
        if re.search(rewrite.wording, error.message) and (changed := rewrite.change(body)) is not body:
            return rewrite, changed
    return None
