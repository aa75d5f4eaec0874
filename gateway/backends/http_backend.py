"""A backend that is reached over HTTP."""

import copy
import re
from abc import abstractmethod
from collections.abc import Callable
from operator import attrgetter
from typing import Self

import msgspec
from cachetools import LRUCache

from gateway.backends.base import Backend, Headers
from gateway.backends.batches import embed_in_batches
from gateway.backends.client import ApiClient, ApiProfile
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError
from gateway.protocols.codec import BackendCodec
from gateway.protocols.embeddings import Embeddings
from gateway.protocols.payload import Payload
from gateway.protocols.retry_rewrites import RetryRewrite, RetryRewrites
from gateway.wire.http import HttpClient, HttpResponse
from gateway.wire.json_object import JsonObject


class HttpBackend(Backend):
    profile = ApiProfile()

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings)
        self.client = ApiClient(settings, self.profile, http)
        self.health_path = f"{self.client.base_path}/"
        self._learned_rewrites = LRUCache[tuple[BackendCodec, str], RetryRewrites](maxsize=256)

    def at(self, address: str) -> Self:
        """This backend at one of its host's IP addresses. It shares credentials and learned rewrites."""
        replica = type(self)(self.name, self.settings, self.client.http)
        replica._learned_rewrites = self._learned_rewrites
        replica.client = copy.copy(self.client)
        replica.client.server = msgspec.structs.replace(self.client.server, address=address)
        return replica

    @abstractmethod
    def path(self, payload: Payload) -> str:
        """Where a payload is posted to generate from it."""

    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        if isinstance(payload.codec, Embeddings):
            return await embed_in_batches(self.client, self.path(payload), payload, payload.codec, headers)
        return await self.post(self.path(payload), payload, headers)

    async def post(
        self,
        path: str,
        payload: Payload,
        headers: Headers,
        make_body: Callable[[Payload], JsonObject] = attrgetter("body"),
    ) -> HttpResponse:
        """Send a payload. If the model refuses something that the codec can rewrite, send it again.

        Rewrites that worked are remembered for the model, so that later requests are sent only once.
        """
        key = (payload.codec, payload.model)
        applied = self._learned_rewrites.get(key, ())
        body = payload.codec.refit(payload)
        for rewrite in applied:
            body = rewrite.change(body)
        while True:
            sent = payload.with_body(body)
            try:
                response = await self.client.send("POST", path, bytes(make_body(sent)), headers)
            except GatewayError as error:
                if (found := _find_rewrite(error, sent, applied)) is None:
                    raise
                rewrite, body = found
                applied = (*applied, rewrite)
            else:
                if applied:
                    self._learned_rewrites[key] = tuple(each for each in applied if each.is_learned)
                return response

    async def probe(self) -> None:
        """A refusal or a missing route also shows that the server is up."""
        try:
            await (await self.client.send("GET", self.health_path)).read()
        except GatewayError as error:
            if error.fault != "status" or (error.status >= 500 and error.status != 501):
                raise

    def request_id(self, response: HttpResponse) -> str | None:
        return self.client.request_id(response)

    def redact(self, error: GatewayError) -> GatewayError:
        return self.client.redact(error)


def _find_rewrite(
    error: GatewayError, refused: Payload, applied: RetryRewrites
) -> tuple[RetryRewrite, JsonObject] | None:
    """The next rewrite to try, and the body that it makes."""
    for rewrite in refused.codec.retry_rewrites:
        matches = error.status == 400 and rewrite not in applied and re.search(rewrite.wording, error.message)
        if matches and (changed := rewrite.change(refused.body)) is not refused.body:
            return rewrite, changed
    return None
