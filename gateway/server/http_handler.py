"""Where every HTTP request arrives, and is handed to the pipeline, a page or a probe."""

from __future__ import annotations

import asyncio

import msgspec
from aiohttp import web

from gateway.core.errors import GatewayError
from gateway.core.hosts import is_loopback
from gateway.endpoints.base import Endpoint
from gateway.endpoints.generation import CHAT, MESSAGES
from gateway.endpoints.registry import ENDPOINTS
from gateway.pipeline.pipeline import Pipeline, request_id, shutting_down, unexpected
from gateway.server.http_downstream import serve_http
from gateway.server.info_routes import InfoRoutes, Page, metrics_response
from gateway.server.origin_check import refuse_foreign_page
from gateway.server.responses import closing_if_unread, error_response, json_response
from gateway.telemetry.metrics import Metrics


class HttpHandler:
    """Listens before there is a pipeline, so that probes get answers. Other requests wait for it."""

    _pipeline: Pipeline
    _pages: InfoRoutes

    def __init__(self, host: str, metrics: Metrics, has_admin_port: bool) -> None:
        self._is_open = self._is_draining = False
        self._start_ended = asyncio.Event()
        self._metrics = metrics
        self._has_admin_port = has_admin_port
        self._on_loopback = is_loopback(host)
        self._probes: dict[str, Page] = {"/health": self._health, "/ready": self._ready}

    def open(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._pages = InfoRoutes(pipeline, shows_metrics=not self._has_admin_port)
        self._is_open = True
        self._start_ended.set()

    def drain(self) -> None:
        """Refuse new requests, and those that are still waiting for a start that has failed."""
        self._is_draining = True
        self._start_ended.set()

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        path = request.path
        try:
            if not self._is_open:
                if path in self._probes:
                    return await _show(self._probes[path], request)
                await self._start_ended.wait()
                if not self._is_open:
                    raise shutting_down()
            if not self._pipeline.snapshot.keyring:
                refuse_foreign_page(request.headers, self._on_loopback)
            if (endpoint := ENDPOINTS.get((request.method, path))) is not None:
                return await self._serve(endpoint, request)
            return await _show(self._probes.get(path) or self._pages.find(path), request)
        except Exception as error:
            return _refusal(request, error)

    async def handle_admin(self, request: web.BaseRequest) -> web.StreamResponse:
        try:
            return await _show(
                self._scrape if request.path == "/metrics" else self._probes.get(request.path), request
            )
        except Exception as error:
            return _refusal(request, error)

    async def _serve(self, endpoint: Endpoint, request: web.BaseRequest) -> web.StreamResponse:
        if self._is_draining:
            raise shutting_down()
        return await serve_http(self._pipeline, endpoint, request)

    async def _health(self, request: web.BaseRequest) -> web.Response:
        return json_response({"status": "ok"})

    async def _ready(self, request: web.BaseRequest) -> web.Response:
        if self._is_draining:
            raise shutting_down()
        if not self._is_open:
            raise GatewayError(503, "The gateway is starting.", code="starting", retry_after=1)
        return json_response({"status": "ready"})

    async def _scrape(self, request: web.BaseRequest) -> web.Response:
        return metrics_response(self._metrics)


async def _show(page: Page | None, request: web.BaseRequest) -> web.Response:
    if page is None or request.method not in ("GET", "HEAD"):
        allowed = (
            "GET" if page else next((method for method, path in ENDPOINTS if path == request.path), None)
        )
        raise _no_route(request, None if allowed == request.method else allowed)
    response = await page(request)
    response.headers["x-request-id"] = request_id(request.headers)
    return response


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
    dialect = (MESSAGES if request.path.startswith(MESSAGES.path) else CHAT).format_error
    response = error_response(error, msgspec.json.encode(dialect(error)), {"x-request-id": identifier})
    return closing_if_unread(request, response)
