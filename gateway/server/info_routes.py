"""The GET routes that describe the gateway: its models, its metrics and its status."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from gateway.auth.keys import Key
from gateway.core.errors import GatewayError
from gateway.pipeline.pipeline import Pipeline
from gateway.server.http_downstream import secret_of
from gateway.server.models import describe_model, list_models
from gateway.server.responses import json_response
from gateway.server.ui.files import file_pages
from gateway.server.ui.session import describe_session
from gateway.server.ui.status import describe_status
from gateway.telemetry.metrics import CONTENT_TYPE, Metrics

Page = Callable[[web.BaseRequest], Awaitable[web.Response]]

MODELS = "/v1/models"


class InfoRoutes:
    def __init__(self, pipeline: Pipeline, shows_metrics: bool) -> None:
        self._pipeline = pipeline
        self._metrics = pipeline.telemetry.metrics
        self._by_path: dict[str, Page] = {
            MODELS: self._models,
            "/ui/session": self._session,
            "/ui/status": self._status,
            **file_pages(),
        }
        if shows_metrics:
            self._by_path["/metrics"] = self._scrape

    def find(self, path: str) -> Page | None:
        return self._model if path.startswith(f"{MODELS}/") else self._by_path.get(path)

    async def _models(self, request: web.BaseRequest) -> web.Response:
        catalog = self._pipeline.snapshot.catalog
        return json_response(list_models(catalog, self._key(request), _is_anthropic(request)))

    async def _model(self, request: web.BaseRequest) -> web.Response:
        name = request.path.removeprefix(f"{MODELS}/")
        model = self._pipeline.snapshot.catalog.find(name, self._key(request))
        return json_response(describe_model(model, name, _is_anthropic(request)))

    async def _scrape(self, request: web.BaseRequest) -> web.Response:
        self._require_admin(request)
        return metrics_response(self._metrics)

    async def _session(self, request: web.BaseRequest) -> web.Response:
        return _private(describe_session(self._pipeline.snapshot, secret_of(request.headers)))

    async def _status(self, request: web.BaseRequest) -> web.Response:
        self._require_admin(request)
        return _private(describe_status(self._pipeline.snapshot, self._metrics))

    def _key(self, request: web.BaseRequest) -> Key | None:
        return self._pipeline.snapshot.keyring.authenticate(secret_of(request.headers))

    def _require_admin(self, request: web.BaseRequest) -> None:
        if (key := self._key(request)) is not None and not key.admin:
            raise GatewayError(403, "This needs a key with `admin: true`.", code="forbidden")


def metrics_response(metrics: Metrics) -> web.Response:
    return web.Response(body=metrics.render(), headers={"content-type": CONTENT_TYPE})


def _private(value: object) -> web.Response:
    response = json_response(value)
    response.headers["cache-control"] = "no-store"
    return response


def _is_anthropic(request: web.BaseRequest) -> bool:
    return "anthropic-version" in request.headers
