"""What every backend adapter does, and the parts that they share."""

from __future__ import annotations

import copy
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any, Self, TypeVar
from urllib.parse import quote

import msgspec
from yarl import URL

from gateway.config.schema import BackendSettings, BodyEdits
from gateway.core.errors import GatewayError, SetupError, bad_backend_response, invalid_request, unsupported
from gateway.core.tokens import Tokenized
from gateway.protocols.codec import BackendCodec
from gateway.protocols.errors import MALFORMED, MAX_MESSAGE, malformed_answer, read_error
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.tokenization.styles import VLLM, RenderStyle
from gateway.wire.http import HttpClient, HttpRequest, HttpResponse, Server, Timeouts
from gateway.wire.json_object import JsonObject

T = TypeVar("T")
Headers = Mapping[str, str]
"""The few client headers that may go upstream, with lower-case names."""

_MAX_ERROR_BODY = 2**20
_SHORTEST_SECRET = 8
"""Applies to header values only: `X-Team: search` is no secret, and removing it would garble messages."""


class ModelInfo(msgspec.Struct):
    id: str
    context_window: int | None = None
    alias: str | None = None
    """A shorter name that the backend takes too."""


class Backend(ABC):
    provider: str
    """Its `gen_ai.provider.name`."""
    codecs: Mapping[Api, BackendCodec]
    """How it serves each client API. One that is missing is `unsupported`."""
    default_url: str | None = None
    render_style: RenderStyle = VLLM
    own_tokenizer: str | None = None
    """The tokenizer source of targets that name none, for a backend that knows it."""
    always_tokenizes = False
    """It is an engine that is sure to have a tokenize route, which is near and costs no money."""
    request_id_headers: tuple[str, ...] = ("x-request-id", "request-id")

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        """Does no I/O. A missing extra or setting is a `SetupError`."""
        self.name = name
        self.settings = settings
        self.http = http
        url = settings.url or self.default_url
        if url is None:
            raise SetupError(f"The backend {name!r} needs a url.")
        parsed = URL(url)
        self.server = Server(parsed.scheme, parsed.raw_host or "", parsed.port or 80)
        self.base_path = parsed.raw_path.rstrip("/")
        self.base_query = parsed.raw_query_string
        self.api_key = settings.api_key.get_secret_value() if settings.api_key else None
        self.timeouts = Timeouts(**settings.timeouts.model_dump())
        configured = {name.lower(): value.get_secret_value() for name, value in settings.headers.items()}
        self.headers = {"content-type": "application/json", **self.key_headers(), **configured}

    def at(self, address: str) -> Self:
        """This backend as one replica, among those that its host name resolves to."""
        replica = copy.copy(self)
        replica.server = msgspec.structs.replace(self.server, address=address)
        return replica

    async def start(self) -> None:  # noqa: B027
        """Prepare what must be there before serving. A backend that is down is no reason to fail."""

    async def close(self) -> None:  # noqa: B027
        """Free what `start` took."""

    # Generating

    def encode(self, request: Request, model: str, edits: BodyEdits | None = None) -> Payload:
        format = self.codecs.get(request.api)
        if format is None:
            api = request.api.name.lower()
            raise unsupported(f"The backend {self.name!r} ({self.settings.type}) does not serve {api}.")
        payload = Payload(request, format, model, format.encode(request, model))
        if edits is not None:
            payload.body = _edited(payload, edits)
        payload.body = self.adjust(payload)
        return payload

    def adjust(self, payload: Payload) -> JsonObject:
        """The last word on a body, for working around the backend's faults."""
        return payload.body

    @abstractmethod
    def path(self, payload: Payload) -> str:
        """Where a payload is posted to generate from it."""

    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        """A 200 whose body is in the payload's format. Anything else is raised."""
        return await self.send("POST", self.path(payload), bytes(payload.body), headers)

    # Counting and looking

    def can_count(self, payload: Payload) -> bool:
        """Whether the provider has a count API for this payload."""
        return False

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        raise unsupported(f"The backend {self.name!r} cannot count tokens.")

    async def models(self) -> list[ModelInfo] | None:
        """What it serves, or None if it cannot be asked. This also shows that the key is accepted."""
        return None

    async def model(self, name: str) -> ModelInfo | None:
        """One model as the backend would serve it under this name, or None if it is not listed."""
        return next((model for model in await self.models() or () if model.id == name), None)

    async def context_window(self, model: str) -> int | None:
        info = await self.model(model)
        return info.context_window if info else None

    def health_path(self) -> str:
        return f"{self.base_path}/"

    async def probe(self) -> None:
        """Raise unless the server is up. A refusal shows that too, as does a missing route."""
        try:
            await (await self.send("GET", self.health_path())).read()
        except GatewayError as error:
            if error.fault != "status" or (error.status >= 500 and error.status != 501):
                raise

    # HTTP

    def key_headers(self) -> dict[str, str]:
        return {"authorization": f"Bearer {self.api_key}"} if self.api_key else {}

    async def authorize(self, request: HttpRequest) -> None:  # noqa: B027
        """Add credentials that expire, or a signature. Nothing changes the request afterwards."""

    async def send(
        self, method: str, path: str, body: bytes = b"", headers: Headers | None = None
    ) -> HttpResponse:
        if self.base_query:
            path += ("&" if "?" in path else "?") + self.base_query
        merged = {**headers, **self.headers} if headers else self.headers.copy()
        request = HttpRequest(method, self.server, path, merged, body, self.timeouts)
        await self.authorize(request)
        response = await self.http.send(request)
        if 200 <= response.status < 300:
            return response
        raise self.redact(await self._failure(response))

    async def call(
        self, method: str, path: str, body: object = None, *, into: type[T], headers: Headers | None = None
    ) -> T:
        """Exchange JSON, and check the answer against a type."""
        encoded = b"" if body is None else msgspec.json.encode(body)
        answer = await (await self.send(method, path, encoded, headers)).read()
        try:
            return msgspec.json.decode(answer, type=into)
        except MALFORMED as error:
            raise malformed_answer(error) from None

    def read_error(self, response: HttpResponse, body: bytes) -> GatewayError:
        return read_error(response.status, body)

    def request_id(self, response: HttpResponse) -> str | None:
        for name in self.request_id_headers:
            if value := response.headers.get(name):
                return value if value.isascii() and value.isprintable() else None
        return None

    def secrets(self) -> list[str]:
        """What must never be quoted back to a client or a log."""
        values = (value.get_secret_value() for value in self.settings.headers.values())
        words = [word for value in values for word in (value, value.rpartition(" ")[2])]
        secrets = [word for word in (*words, self.base_query) if len(word) >= _SHORTEST_SECRET]
        return [self.api_key, *secrets] if self.api_key else secrets

    def redact(self, error: GatewayError) -> GatewayError:
        """Make an error that quotes the backend safe to pass on."""
        for secret in self.secrets():
            for field in ("message", "code", "type", "param"):
                if text := getattr(error, field):
                    setattr(error, field, text.replace(secret, "[redacted]"))
        error.message = error.message[:MAX_MESSAGE]
        error.args = (error.message,)
        return error

    async def _failure(self, response: HttpResponse) -> GatewayError:
        if response.status < 400:
            response.close()
            return bad_backend_response(f"it is a redirect ({response.status}), and those are not followed")
        try:
            body = await response.read(_MAX_ERROR_BODY)
        except GatewayError:
            body = b""
        error = self.read_error(response, body)
        if (wait := _retry_after(response.headers.get("retry-after"))) is not None:
            error.retry_after = wait
        if request_id := self.request_id(response):
            error.headers["x-gateway-backend-request-id"] = request_id
        return error


def path_segment(model: str) -> str:
    """A model name as one segment of a URL, which cannot climb out of its path."""
    if model in (".", ".."):
        raise invalid_request(f"{model!r} is not a model name.", "model")
    return quote(model, safe="")


def _edited(payload: Payload, edits: BodyEdits) -> JsonObject:
    """An edit to one spelling of the token maximum covers them all, or a client could get round it."""
    spellings = {path[0] for path in payload.codec.max_tokens_paths if len(path) == 1}
    removed, defaults = set(edits.remove), edits.defaults
    if spellings & (removed | edits.set.keys()):
        removed |= spellings
    elif payload.max_tokens is not None:
        defaults = {name: value for name, value in defaults.items() if name not in spellings}
    return payload.body.changed({}, without=removed).merged(defaults, overwrite=False).merged(edits.set)


def _retry_after(value: Any) -> float | None:
    if value is None:
        return None
    try:
        seconds = float(value)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
