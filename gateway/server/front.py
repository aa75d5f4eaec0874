"""The HTTP routes. Endpoints go to the pipeline, and the rest are answered here."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable

import msgspec
from aiohttp import web

from gateway.core.errors import GatewayError
from gateway.endpoints.base import Endpoint
from gateway.endpoints.generation import CHAT, MESSAGES
from gateway.endpoints.registry import ENDPOINTS
from gateway.limits.keys import Key
from gateway.pipeline.pipeline import Pipeline, request_id, shutting_down, unexpected
from gateway.server.browsers import is_loopback, refuse_foreign_page
from gateway.server.http_client import HttpCaller, secret_of
from gateway.server.models import describe_model, list_models
from gateway.server.responses import JSON, error_response, json_response
from gateway.server.ui.files import file_pages
from gateway.server.ui.session import describe_session
from gateway.server.ui.status import describe_status
from gateway.telemetry.telemetry import CONTENT_TYPE, Telemetry

Page = Callable[[web.BaseRequest], Awaitable[web.Response]]

MODELS = "/v1/models"


class Front:
    """Listens before there is a pipeline, so that probes get answers. Other requests wait for it."""

    pipeline: Pipeline

    def __init__(self, host: str, telemetry: Telemetry, has_admin_port: bool) -> None:
        self.is_draining = False
        self._started = asyncio.Event()
        self._telemetry = telemetry
        self._on_loopback = is_loopback(host)
        self._endpoints = ENDPOINTS
        self._probes: dict[str, Page] = {"/health": self._health, "/ready": self._ready}
        self._admin_pages = {**self._probes, "/metrics": self._metrics}
        self._pages = {**self._probes, MODELS: self._models, **file_pages()}
        self._pages |= {"/ui/session": self._session, "/ui/status": self._status}
        if not has_admin_port:
            self._pages["/metrics"] = self._metrics_for_admin

    def open(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self._started.set()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path
        try:
            if self._started.is_set() or path not in self._probes:
                await self._admit(request)
            if (endpoint := self._endpoints.get((request.method, path))) is not None:
                return await self._serve(endpoint, request)
            page = self._model if path.startswith(f"{MODELS}/") else self._pages.get(path)
            return await self._show(page, request)
        except Exception as error:
            return _refusal(request, error)

    async def handle_admin(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await self._show(self._admin_pages.get(request.path), request)
        except Exception as error:
            return _refusal(request, error)

    async def _admit(self, request: web.BaseRequest) -> None:
        if not self._started.is_set():
            await self._started.wait()
        if not self.pipeline.snapshot.keyring:
            refuse_foreign_page(request.headers, self._on_loopback)

    async def _serve(self, endpoint: Endpoint, request: web.BaseRequest) -> web.StreamResponse:
        if self.is_draining:
            raise shutting_down()
        caller = HttpCaller(request, self.pipeline.snapshot.config.server.upload_timeout)
        outcome = await self.pipeline.serve(endpoint, caller)
        if caller.stream is not None:
            try:
                await caller.stream.write_eof(outcome.body)
            except ConnectionError:
                caller.stream.force_close()
            return caller.stream
        if outcome.error is not None:
            return _closing_if_unread(request, error_response(outcome.error, outcome.body, outcome.headers))
        outcome.headers.setdefault("content-type", JSON)
        return web.Response(body=outcome.body, headers=outcome.headers)

    async def _show(self, page: Page | None, request: web.BaseRequest) -> web.Response:
        if page is None or request.method not in ("GET", "HEAD"):
            allowed = (
                "GET" if page else next((m for m, path in self._endpoints if path == request.path), None)
            )
            raise _no_route(request, None if allowed == request.method else allowed)
        response = await page(request)
        response.headers["x-request-id"] = request_id(request.headers)
        return response

    def _key(self, request: web.BaseRequest) -> Key | None:
        return self.pipeline.snapshot.keyring.authenticate(secret_of(request.headers))

    def _require_admin(self, request: web.BaseRequest) -> None:
        if (key := self._key(request)) is not None and not key.admin:
            raise GatewayError(403, "This needs a key with `admin: true`.", code="forbidden")

    async def _health(self, request: web.BaseRequest) -> web.Response:
        return json_response({"status": "ok"})

    async def _ready(self, request: web.BaseRequest) -> web.Response:
        if self.is_draining:
            raise shutting_down()
        if not self._started.is_set():
            raise GatewayError(503, "The gateway is starting.", code="starting", retry_after=1)
        return json_response({"status": "ready"})

    async def _models(self, request: web.BaseRequest) -> web.Response:
        catalog = self.pipeline.snapshot.catalog
        return json_response(list_models(catalog, self._key(request), _is_anthropic(request)))

    async def _model(self, request: web.BaseRequest) -> web.Response:
        name = request.path.removeprefix(f"{MODELS}/")
        model = self.pipeline.snapshot.catalog.find(name, self._key(request))
        return json_response(describe_model(model, name, _is_anthropic(request)))

    async def _metrics(self, request: web.BaseRequest) -> web.Response:
        return web.Response(body=self._telemetry.metrics.render(), headers={"content-type": CONTENT_TYPE})

    async def _metrics_for_admin(self, request: web.BaseRequest) -> web.Response:
        self._require_admin(request)
        return await self._metrics(request)

    async def _session(self, request: web.BaseRequest) -> web.Response:
        return _private(describe_session(self.pipeline.snapshot, secret_of(request.headers)))

    async def _status(self, request: web.BaseRequest) -> web.Response:
        self._require_admin(request)
        return _private(describe_status(self.pipeline.snapshot, self._telemetry.metrics))


def _private(value: object) -> web.Response:
    response = json_response(value)
    response.headers["cache-control"] = "no-store"
    return response


def _is_anthropic(request: web.BaseRequest) -> bool:
    return "anthropic-version" in request.headers


def _no_route(request: web.BaseRequest, allowed: str | None) -> GatewayError:
    path = request.raw_path.partition("?")[0][:200].encode("ascii", "backslashreplace").decode()
    if allowed is None:
        hint = f" Did you mean /v1{path}?" if ("POST", f"/v1{path}") in ENDPOINTS else ""
        return GatewayError(404, f"There is no route {path}.{hint}", code="not_found")
    error = GatewayError(405, f"The route {path} takes {allowed}.", code="method_not_allowed")
    error.headers["allow"] = allowed
    return error


def _refusal(request: web.BaseRequest, cause: Exception) -> web.Response:
    identifier = request_id(request.headers)
    error = cause if isinstance(cause, GatewayError) else unexpected(cause, identifier)
    dialect = (MESSAGES if request.path.startswith(MESSAGES.path) else CHAT).dialect
    response = error_response(error, msgspec.json.encode(dialect(error)), {"x-request-id": identifier})
    return _closing_if_unread(request, response)


def _closing_if_unread(request: web.BaseRequest, response: web.Response) -> web.Response:
    # The rest of an upload would be read as the next request. A 503 sends the client to another gateway.
    if response.status == 503 or not request.content.is_eof():
        response.force_close()
    return response
