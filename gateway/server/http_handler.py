"""The aiohttp applications: the main one, and the one on the admin port."""

from __future__ import annotations

import asyncio
from functools import partial

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from gateway.core.errors import GatewayError
from gateway.core.hosts import is_loopback
from gateway.endpoints.base import Endpoint
from gateway.endpoints.generation import CHAT, MESSAGES
from gateway.endpoints.registry import ENDPOINTS
from gateway.pipeline.pipeline import Pipeline, request_id, shutting_down, unexpected
from gateway.server.connections import ConnectionLimiter
from gateway.server.http_downstream import serve_http
from gateway.server.info_routes import InfoRoute, info_routes, metrics_response
from gateway.server.origin_check import check_origin
from gateway.server.responses import closing_if_unread, error_response, json_response
from gateway.telemetry.metrics import Metrics


class HttpHandler:
    """Answers probes while the gateway is starting. Other requests wait until `open` is called."""

    def __init__(self, host: str, limiter: ConnectionLimiter) -> None:
        self._on_loopback = is_loopback(host)
        self._limiter = limiter
        self._pipeline: Pipeline | None = None
        self._is_draining = False
        self._startup_finished = asyncio.Event()

    def main_app(self, with_metrics: bool) -> web.Application:
        info = {path: partial(self._serve_info, route) for path, route in info_routes(with_metrics).items()}
        endpoints = [
            web.route(method, path, partial(self._serve_endpoint, endpoint), expect_handler=_ignore_expect)
            for (method, path), endpoint in ENDPOINTS.items()
        ]
        return self._app(endpoints, {"/health": self._health, "/ready": self._ready, **info})

    def admin_app(self, metrics: Metrics) -> web.Application:
        scrape = partial(metrics_response, metrics)
        return self._app([], {"/health": self._health, "/ready": self._ready, "/metrics": scrape})

    def open(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._startup_finished.set()

    def drain(self) -> None:
        """Refuse new requests, including any that are still waiting for `open`."""
        self._is_draining = True
        self._startup_finished.set()

    def _app(self, endpoints: list[web.RouteDef], get_routes: dict[str, Handler]) -> web.Application:
        app = web.Application(middlewares=[_format_errors])
        app.add_routes(endpoints)
        for path, handler in get_routes.items():
            app.router.add_get(path, partial(self._serve_get, handler), expect_handler=_ignore_expect)
        app.router.add_route("*", "/{path:(?s:.*)}", _no_route, expect_handler=_ignore_expect)
        return app

    async def _serve_endpoint(self, endpoint: Endpoint, request: web.Request) -> web.StreamResponse:
        pipeline = self._pipeline or await self._started_pipeline()
        self._check_origin(pipeline, request)
        if self._is_draining:
            raise shutting_down()
        self._limiter.begin_request(request)
        try:
            return await serve_http(pipeline, endpoint, request)
        finally:
            self._limiter.end_request(request)

    async def _serve_get(self, handler: Handler, request: web.Request) -> web.StreamResponse:
        self._limiter.mark_active(request.protocol)
        response = await handler(request)
        response.headers["x-request-id"] = request_id(request.headers)
        return response

    async def _serve_info(self, route: InfoRoute, request: web.Request) -> web.Response:
        pipeline = await self._started_pipeline()
        self._check_origin(pipeline, request)
        return await route(pipeline, request)

    async def _health(self, request: web.Request) -> web.Response:
        return json_response({"status": "ok"})

    async def _ready(self, request: web.Request) -> web.Response:
        if self._is_draining:
            raise shutting_down()
        if self._pipeline is None:
            raise GatewayError(503, "The gateway is starting.", code="starting", retry_after=1)
        return json_response({"status": "ready"})

    async def _started_pipeline(self) -> Pipeline:
        await self._startup_finished.wait()
        if self._pipeline is None:
            raise shutting_down()
        return self._pipeline

    def _check_origin(self, pipeline: Pipeline, request: web.Request) -> None:
        if not pipeline.snapshot.keyring:
            check_origin(request.headers, self._on_loopback)


@web.middleware
async def _format_errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Answer every error as JSON, in the format of the API that the path belongs to."""
    try:
        # The catch-all route does not match the `*` of `OPTIONS *`.
        return await (_no_route if request.match_info.http_exception else handler)(request)
    except Exception as cause:
        identifier = request_id(request.headers)
        error = cause if isinstance(cause, GatewayError) else unexpected(cause, identifier)
        endpoint = MESSAGES if request.path.startswith(MESSAGES.path) else CHAT
        body = msgspec.json.encode(endpoint.format_error(error))
        return closing_if_unread(request, error_response(error, body, {"x-request-id": identifier}))


async def _ignore_expect(request: web.Request) -> None:
    """aiohttp would send `100 Continue` at once. `serve_http` sends it when the request is admitted."""


async def _no_route(request: web.Request) -> web.Response:
    path = request.raw_path.partition("?")[0][:200].encode("ascii", "backslashreplace").decode()
    matches = [await resource.resolve(request) for resource in request.app.router.resources()]
    allowed = ", ".join(sorted({method for _, methods in matches for method in methods} - {"*", "HEAD"}))
    if not allowed:
        hint = f" Did you mean /v1{path}?" if ("POST", f"/v1{path}") in ENDPOINTS else ""
        raise GatewayError(404, f"There is no route {path}.{hint}", code="not_found")
    error = GatewayError(405, f"The route {path} takes {allowed}.", code="method_not_allowed")
    error.headers["allow"] = allowed
    raise error
