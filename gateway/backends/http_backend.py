"""A backend that is reached over HTTP."""

import copy
from abc import abstractmethod
from collections.abc import Callable
from operator import attrgetter
from typing import Self

import msgspec

from gateway.backends.base import Backend, Headers
from gateway.backends.batches import embed_in_batches
from gateway.backends.client import ApiClient, ApiProfile, decode_answer
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError
from gateway.core.retry import is_missing_route
from gateway.core.tokens import Tokenized
from gateway.protocols.answers import ReportedTokens
from gateway.protocols.embeddings import Embeddings
from gateway.protocols.payload import Payload
from gateway.wire.http import HttpClient, HttpResponse
from gateway.wire.json_object import JsonObject
from gateway.wire.multipart import write_form


class _InputTokens(msgspec.Struct):
    input_tokens: ReportedTokens


class HttpBackend(Backend):
    profile = ApiProfile()

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings)
        self.client = ApiClient(settings, self.profile, http)
        self.health_path = f"{self.client.base_path}/"

    def at(self, address: str) -> Self:
        """This backend at one of its host's IP addresses. It shares credentials and learned repairs."""
        replica = type(self)(self.name, self.settings, self.client.http)
        replica.repairer = self.repairer
        replica.client = copy.copy(self.client)
        replica.client.server = msgspec.structs.replace(self.client.server, address=address)
        return replica

    @abstractmethod
    def path(self, payload: Payload) -> str:
        """Where a payload is posted to generate from it."""

    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        if isinstance(payload.codec, Embeddings):
            return await embed_in_batches(self.client, self.path(payload), payload, payload.codec, headers)
        try:
            return await self.post(self.path(payload), payload, headers)
        except GatewayError as error:
            if payload.codec.may_lack_route and _lacks_route(error):
                raise self.does_not_serve(payload.request.api, f" It answered: {error.message}") from None
            raise

    async def post(
        self,
        path: str,
        payload: Payload,
        headers: Headers,
        make_body: Callable[[Payload], JsonObject] = attrgetter("body"),
    ) -> HttpResponse:
        body = make_body(payload.with_body(payload.codec.refit(payload)))
        if payload.request.is_form:
            content_type, pieces = write_form(body)
            return await self.client.send("POST", path, pieces, {**headers, "content-type": content_type})
        return await self.client.send("POST", path, bytes(body), headers)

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


async def read_count(payload: Payload, response: HttpResponse) -> Tokenized:
    """Read the answer of Anthropic's or OpenAI's count route. A client of the same API gets it unchanged."""
    answer = await response.read()
    count = decode_answer(answer, _InputTokens).input_tokens
    is_relayed = payload.request.api is payload.codec.api
    return Tokenized(count=count, origin="provider", provider_answer=answer if is_relayed else None)


def _lacks_route(error: GatewayError) -> bool:
    """vLLM has routes that its model cannot serve, and refuses them with a 400."""
    return is_missing_route(error) or error.message.startswith("The model does not support")
