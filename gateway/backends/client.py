"""Calls to one backend's HTTP API: its URL, headers, credentials and errors."""

import math
import re
import time
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from typing import NamedTuple, TypeVar
from urllib.parse import quote

import msgspec
from yarl import URL

from gateway.backends.base import Headers
from gateway.backends.credentials import FETCH_TIMEOUT, CredentialCache
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError, SetupError, bad_backend_response, invalid_request
from gateway.protocols.errors import MALFORMED, MAX_MESSAGE, malformed_answer, read_error
from gateway.wire.http import Body, HttpClient, HttpRequest, HttpResponse, Server, Timeouts

T = TypeVar("T")

_MAX_ERROR_BODY = 2**20
_NUMBER = re.compile(r"[0-9]{1,12}(\.[0-9]{1,20})?")
_FLAGS = {"true": True, "false": False}
_MIN_SECRET_LENGTH = 8
"""A shorter header value, as in `X-Team: search`, is no secret. A shorter key is redacted as a whole word."""


class ApiProfile(NamedTuple):
    """How one vendor's HTTP API differs from the others."""

    default_url: str | None = None
    key_header: str = "authorization"
    """Where `api_key` is sent. In `authorization` it is a bearer token."""
    default_key: str | None = None
    """It is used where there is no `api_key`."""
    request_id_headers: tuple[str, ...] = ("x-request-id", "request-id")
    read_error: Callable[[HttpResponse, bytes], GatewayError] = lambda r, body: read_error(r.status, body)
    credentials: Callable[[float], CredentialCache] | None = None
    """Given a timeout, makes the cloud's default credentials. They are used when no key is configured."""


class ApiClient:
    def __init__(self, settings: BackendSettings, profile: ApiProfile, http: HttpClient) -> None:
        api_key = settings.api_key.get_secret_value() if settings.api_key else ""
        if (address := settings.url or profile.default_url) is None:
            raise SetupError(f"A backend of type {settings.type} needs a url.")
        url = URL(address)
        self.http = http
        self.server = Server(url.scheme, url.raw_host or "", url.port or 80)
        self.base_path = url.raw_path.rstrip("/")
        self.base_query = url.raw_query_string
        self.timeouts = Timeouts(**settings.timeouts.model_dump())
        self.default_headers = {"content-type": "application/json"}
        """A request's own headers override these, and `headers` overrides both."""
        self.headers: dict[str, str] = {}
        self._profile = profile

        configured = {name.lower(): value.get_secret_value() for name, value in settings.headers.items()}
        words = [word for value in configured.values() for word in (value, value.rpartition(" ")[2])]
        self._secrets = [word for word in (*words, self.base_query) if len(word) >= _MIN_SECRET_LENGTH]
        if key := api_key or profile.default_key:
            self._secrets.insert(0, key)
            is_bearer = profile.key_header == "authorization"
            self.headers[profile.key_header] = f"Bearer {key}" if is_bearer else key
        self.headers |= configured

        self._credentials: CredentialCache | None = None
        if profile.credentials and self.headers.keys().isdisjoint(("authorization", profile.key_header)):
            self._credentials = profile.credentials(min(FETCH_TIMEOUT, self.timeouts.first_byte))

    async def send(
        self, method: str, path: str, body: bytes | Body = b"", headers: Headers | None = None
    ) -> HttpResponse:
        """Return a 2xx once its headers are in. Any other status is raised."""
        if self.base_query:
            path += ("&" if "?" in path else "?") + self.base_query
        merged = {**self.default_headers, **(headers or {}), **self.headers}
        pieces = (body,) if isinstance(body, bytes) else body
        request = HttpRequest(method, self.server, path, merged, pieces, self.timeouts)
        if self._credentials is not None:
            await self._credentials.authorize(request)
        response = await self.http.send(request)
        if 200 <= response.status < 300:
            return response
        error = await self._read_error(response)
        if error.status == 401 and self._credentials is not None:
            self._credentials.renew_soon()
        raise self.redact(error)

    async def call(self, path: str, into: type[T], body: object = None, headers: Headers | None = None) -> T:
        """GET, or POST if there is a body, and decode the JSON answer."""
        method, encoded = ("GET", b"") if body is None else ("POST", msgspec.json.encode(body))
        return decode_answer(await (await self.send(method, path, encoded, headers)).read(), into)

    def request_id(self, response: HttpResponse) -> str | None:
        for name in self._profile.request_id_headers:
            if value := response.headers.get(name):
                return value if value.isascii() and value.isprintable() else None
        return None

    def redact(self, error: GatewayError) -> GatewayError:
        for secret in (*self._secrets, *(self._credentials.secrets if self._credentials else ())):
            pattern = re.escape(secret) if len(secret) >= _MIN_SECRET_LENGTH else _as_word(secret)
            for field in ("message", "code", "type", "param"):
                if (text := getattr(error, field)) and secret in text:
                    setattr(error, field, re.sub(pattern, "[redacted]", text))
        error.message = error.message[:MAX_MESSAGE]
        error.args = (error.message,)
        return error

    async def _read_error(self, response: HttpResponse) -> GatewayError:
        if response.status < 400:
            response.close()
            return bad_backend_response(f"it is a redirect ({response.status}), and those are not followed")
        try:
            body = await response.read(_MAX_ERROR_BODY)
        except GatewayError:
            body = b""
        error = self._profile.read_error(response, body)
        if (wait := _retry_after(response.headers.get("retry-after", ""))) is not None:
            error.retry_after = wait
        if _NUMBER.fullmatch(milliseconds := response.headers.get("retry-after-ms", "").strip()):
            error.retry_after, error.headers["retry-after-ms"] = float(milliseconds) / 1000, milliseconds
        error.should_retry = _FLAGS.get(response.headers.get("x-should-retry", "").strip().lower())
        if request_id := self.request_id(response):
            error.headers["x-gateway-backend-request-id"] = request_id
        return error


def decode_answer(answer: bytes, into: type[T]) -> T:
    try:
        return msgspec.json.decode(answer, type=into)
    except MALFORMED as error:
        raise malformed_answer(error) from None


def path_segment(model: str) -> str:
    """A model name as one segment of a URL's path. It cannot reach another path."""
    if model in (".", ".."):
        raise invalid_request(f"{model!r} is not a model name.", "model")
    return quote(model, safe="")


def _as_word(text: str) -> str:
    return rf"(?<![\w-]){re.escape(text)}(?![\w-])"


def _retry_after(value: str) -> float | None:
    try:
        seconds = float(value)
    except ValueError:
        try:
            seconds = parsedate_to_datetime(value).timestamp() - time.time()
        except (ValueError, OverflowError):
            return None
    return max(seconds, 0.0) if math.isfinite(seconds) else None
