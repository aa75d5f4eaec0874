"""The GET routes that describe the gateway: its models, its metrics and its status."""

from collections.abc import Awaitable, Callable

from aiohttp import web

from gateway.auth.keys import Key
from gateway.core.errors import forbidden
from gateway.endpoints.registry import PREFIXES
from gateway.pipeline.pipeline import Pipeline
from gateway.server.http_downstream import secret_of
from gateway.server.models import describe_model, list_models
from gateway.server.responses import json_response, private_json
from gateway.server.ui.cost import describe_cost
from gateway.server.ui.files import file_routes
from gateway.server.ui.session import describe_session
from gateway.server.ui.status import describe_status
from gateway.telemetry.metrics import Metrics

InfoRoute = Callable[..., Awaitable[web.Response]]
"""Takes the pipeline, the request, and the variables of its path by name."""


def model_routes() -> dict[str, InfoRoute]:
    routes: dict[str, InfoRoute] = {"/models": _models, "/models/{name:.*}": _model}
    return {prefix + path: route for prefix in PREFIXES for path, route in routes.items()}


def info_routes(with_metrics: bool) -> dict[str, InfoRoute]:
    return {
        "/ui/session": _session,
        "/ui/status": _status,
        "/ui/cost": _cost,
        **file_routes(),
        **({"/metrics": _metrics} if with_metrics else {}),
    }


async def metrics_response(metrics: Metrics, request: web.BaseRequest) -> web.Response:
    body, content_type = await metrics.scrape(request.headers.get("accept", ""))
    return web.Response(body=body, headers={"content-type": content_type})


async def _models(pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
    key = await _authenticate(pipeline, request)
    return json_response(list_models(pipeline.snapshot.catalog, key, _is_anthropic(request)))


async def _model(pipeline: Pipeline, request: web.BaseRequest, name: str) -> web.Response:
    catalog = pipeline.snapshot.catalog
    model = catalog.find(catalog.resolve(name), await _authenticate(pipeline, request))
    return json_response(describe_model(model, name, _is_anthropic(request)))


async def _metrics(pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
    await _require_admin(pipeline, request)
    return await metrics_response(pipeline.telemetry.metrics, request)


async def _session(pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
    return private_json(await describe_session(pipeline.snapshot, secret_of(request.headers)))


async def _status(pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
    await _require_admin(pipeline, request)
    return private_json(await describe_status(pipeline.snapshot, pipeline.telemetry.metrics))


async def _cost(pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
    key = await _authenticate(pipeline, request)
    return private_json(describe_cost(pipeline.snapshot.catalog, key, request.query))


async def _authenticate(pipeline: Pipeline, request: web.BaseRequest) -> Key | None:
    return await pipeline.snapshot.keyring.authenticate(secret_of(request.headers))


async def _require_admin(pipeline: Pipeline, request: web.BaseRequest) -> None:
    if (key := await _authenticate(pipeline, request)) is not None and not key.admin:
        raise forbidden("This needs a key with `admin: true`.")


def _is_anthropic(request: web.BaseRequest) -> bool:
    return "anthropic-version" in request.headers
