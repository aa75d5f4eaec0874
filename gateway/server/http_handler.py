"""The routes of the main port and of the admin port.

aiohttp's router finds the route. It runs under a plain `web.Server`, because a `web.Application` with a
middleware costs more than 5% of a small chat.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, NoReturn, TypeAlias, cast

import msgspec
from aiohttp import web

from gateway.core.errors import GatewayError, forbidden
from gateway.core.hosts import is_loopback
from gateway.endpoints.base import Endpoint
from gateway.endpoints.generation import CHAT, MESSAGES
from gateway.endpoints.registry import ENDPOINTS
from gateway.pipeline.pipeline import Pipeline, request_id, shutting_down, unexpected
from gateway.server.connections import ConnectionLimiter
from gateway.server.cors import cors_headers, preflight_headers
from gateway.server.http_downstream import HttpDownstream
from gateway.server.info_routes import InfoRoute, info_routes, metrics_response, model_routes
from gateway.server.origin_check import check_origin
from gateway.server.own_usage import needs_database, own_requests, own_usage
from gateway.server.responses import closing_if_unread, error_response, json_response
from gateway.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from gateway.storage.storage import Storage

RouteHandler: TypeAlias = Callable[..., Awaitable[web.StreamResponse]]
"""Takes the request, and the variables of its path by name."""


class HttpHandler:
    """Answers probes while the gateway is starting. Other requests wait until `open` is called."""

    def __init__(self, host: str, limiter: ConnectionLimiter) -> None:
        self._on_loopback = is_loopback(host)
        self._limiter = limiter
        self._pipeline: Pipeline | None = None
        self._is_draining = False
        self._startup_finished = asyncio.Event()

    def main_routes(self, with_metrics: bool, storage: Storage | None) -> RouteHandler:
        router = self._router_with({})
        routes = {("GET", path): route for path, route in info_routes(with_metrics).items()}
        for (method, path), route in (routes | self._usage_routes(storage)).items():
            handler = partial(self._serve_plain, partial(self._serve_info, route))
            router.add_get(path, handler) if method == "GET" else router.add_route(method, path, handler)
        for path, route in model_routes().items():
            handler = partial(self._serve_plain, partial(self._serve_info, route, is_for_pages=True))
            router.add_get(path, partial(self._with_cors, handler))
            router.add_route("OPTIONS", path, partial(self._with_cors, self._preflight))
        for (method, path), endpoint in ENDPOINTS.items():
            router.add_route(method, path, partial(self._with_cors, partial(self._serve_endpoint, endpoint)))
        for path in dict.fromkeys(path for _, path in ENDPOINTS):
            router.add_route("OPTIONS", path, partial(self._with_cors, self._preflight))
        return partial(_dispatch, router, self._no_route_for_pages)

    def admin_routes(self, metrics: Metrics) -> RouteHandler:
        return partial(
            _dispatch, self._router_with({"/metrics": partial(metrics_response, metrics)}), _no_route
        )

    def open(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._startup_finished.set()

    def drain(self) -> None:
        """Refuse new requests, including any that are still waiting for `open`."""
        self._is_draining = True
        self._startup_finished.set()

    def _usage_routes(self, storage: Storage | None) -> dict[tuple[str, str], InfoRoute]:
        own: dict[tuple[str, str], InfoRoute] = {
            ("GET", "/v1/usage"): partial(own_usage, storage),
            ("GET", "/v1/requests"): partial(own_requests, storage),
        }
        if storage is None:
            paths = ("/admin/{path:.*}", "/ui/usage", "/ui/keys", "/ui/teams")
            return own | {("*", path): _without_database for path in paths}
        from gateway.server.admin_routes import AdminRoutes

        return own | AdminRoutes(storage, self._limiter).routes()

    def _router_with(self, get_routes: Mapping[str, RouteHandler]) -> web.UrlDispatcher:
        router = web.UrlDispatcher()
        for path, handler in {"/health": self._health, "/ready": self._ready, **get_routes}.items():
            router.add_get(path, partial(self._serve_plain, handler))
        return router

    async def _with_cors(
        self, handler: RouteHandler, request: web.BaseRequest, **path: str
    ) -> web.StreamResponse:
        if "origin" not in request.headers:
            return await handler(request, **path)
        allowed = (await self._started_pipeline()).snapshot.config.server.cors_origins
        headers = cors_headers(request.headers, allowed)
        try:
            response = await handler(request, **path)
        except GatewayError as error:
            error.headers |= headers
            raise
        response.headers.update(headers)  # A stream has sent them already.
        return response

    async def _no_route_for_pages(
        self, refusal: web.HTTPException, request: web.BaseRequest
    ) -> web.StreamResponse:
        """A page can read that it has the wrong path only if its preflight passes."""
        is_preflight = request.method == "OPTIONS" and refusal.status == 404 and "origin" in request.headers
        return await self._with_cors(
            self._preflight if is_preflight else partial(_no_route, refusal), request
        )

    async def _preflight(self, request: web.BaseRequest, **path: str) -> web.Response:
        allowed = (await self._started_pipeline()).snapshot.config.server.cors_origins
        if "access-control-allow-origin" not in cors_headers(request.headers, allowed):
            raise forbidden("This origin is not one of server.cors_origins.")
        return web.Response(status=204, headers=preflight_headers(request.headers))

    async def _serve_endpoint(
        self, endpoint: Endpoint, request: web.BaseRequest, **path: str
    ) -> web.StreamResponse:
        pipeline = self._pipeline or await self._started_pipeline()
        self._check_origin(pipeline, request, is_for_pages=True)
        if self._is_draining:
            raise shutting_down()
        downstream = HttpDownstream(request, pipeline.snapshot.config.server, self._limiter, **path)
        self._limiter.begin_request(request)
        try:
            return await downstream.finish(await pipeline.serve(endpoint, downstream))
        finally:
            self._limiter.end_request(request)

    async def _serve_plain(
        self, handler: RouteHandler, request: web.BaseRequest, **path: str
    ) -> web.StreamResponse:
        self._limiter.mark_active(request.protocol)
        response = await handler(request, **path)
        response.headers["x-request-id"] = request_id(request.headers)
        return response

    async def _serve_info(
        self, route: InfoRoute, request: web.BaseRequest, *, is_for_pages: bool = False, **path: str
    ) -> web.Response:
        pipeline = await self._started_pipeline()
        self._check_origin(pipeline, request, is_for_pages)
        return await route(pipeline, request, **path)

    async def _health(self, request: web.BaseRequest) -> web.Response:
        return json_response({"status": "ok"})

    async def _ready(self, request: web.BaseRequest) -> web.Response:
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

    def _check_origin(self, pipeline: Pipeline, request: web.BaseRequest, is_for_pages: bool) -> None:
        if pipeline.snapshot.keyring.allows_anonymous:
            allowed = pipeline.snapshot.config.server.cors_origins if is_for_pages else ()
            check_origin(request.headers, self._on_loopback, allowed)


async def _without_database(pipeline: Pipeline, request: web.BaseRequest, **path: str) -> web.Response:
    raise needs_database()


async def _dispatch(
    router: web.UrlDispatcher, no_route: RouteHandler, request: web.BaseRequest
) -> web.StreamResponse:
    """Every error is answered as JSON, in the format of the API that the path belongs to."""
    try:
        match = await router.resolve(cast(web.Request, request))  # It reads only the method and the URL.
        if match.http_exception is not None:
            return await no_route(match.http_exception, request)
        return await match.handler(request, **match)  # type: ignore[arg-type]
    except Exception as cause:
        identifier = request_id(request.headers)
        error = cause if isinstance(cause, GatewayError) else unexpected(cause, identifier)
        endpoint = MESSAGES if request.path.removeprefix("/v1").startswith("/messages") else CHAT
        body = msgspec.json.encode(endpoint.format_error(error))
        return closing_if_unread(request, error_response(error, body, {"x-request-id": identifier}))


async def _no_route(refusal: web.HTTPException, request: web.BaseRequest) -> NoReturn:
    path = request.raw_path.partition("?")[0][:200].encode("ascii", "backslashreplace").decode()
    if not isinstance(refusal, web.HTTPMethodNotAllowed):
        raise GatewayError(404, f"There is no route {path}.", code="not_found")
    allowed = ", ".join(sorted(refusal.allowed_methods - {"HEAD", "OPTIONS"}))
    error = GatewayError(405, f"The route {path} takes {allowed}.", code="method_not_allowed")
    error.headers["allow"] = allowed
    raise error
