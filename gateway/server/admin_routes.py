"""`/admin/...`: keys, teams, their audit trail, and the ledger. Imported only with a database."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from aiohttp import web
from sqlalchemy import Connection

from gateway.auth.keys import Key
from gateway.core.errors import forbidden, invalid_key
from gateway.limits.buffers import BufferQuota, BufferUsage
from gateway.pipeline.pipeline import Pipeline
from gateway.server import ledger_queries
from gateway.server.connections import ConnectionLimiter
from gateway.server.http_downstream import HttpDownstream, secret_of
from gateway.server.info_routes import InfoRoute
from gateway.server.responses import private_json
from gateway.server.ui.listing import Listing
from gateway.server.ui.usage import usage_report
from gateway.storage.administration import Administration, Json, Kind, audit_page
from gateway.storage.database import LOOK_UP, REPORT
from gateway.storage.reports import REQUEST_FILTERS
from gateway.storage.storage import Storage
from gateway.storage.tables import GROUPS
from gateway.wire.json_object import JsonObject

MAX_BODY = 2**16


class AdminRoutes:
    def __init__(self, storage: Storage, limiter: ConnectionLimiter) -> None:
        self._storage = storage
        self._limiter = limiter

    def routes(self) -> dict[tuple[str, str], InfoRoute]:
        routes: dict[tuple[str, str], InfoRoute] = {
            ("GET", "/admin/usage"): self._usage,
            ("GET", "/admin/requests"): self._requests,
            ("GET", "/admin/audit"): self._audit,
            ("POST", "/admin/keys/{name:.+}/rotate"): self._rotate,
            ("GET", "/ui/usage"): partial(usage_report, self._storage),
        }
        kinds: tuple[Kind, ...] = ("key", "team")
        for kind in kinds:
            routes["GET", f"/admin/{kind}s"] = partial(self._list, kind)
            routes["GET", f"/ui/{kind}s"] = partial(self._search, kind)
            routes["POST", f"/admin/{kind}s"] = partial(self._create, kind)
            for method, route in ("GET", self._get), ("PATCH", self._update), ("DELETE", self._delete):
                routes[method, f"/admin/{kind}s/{{name:.+}}"] = partial(route, kind)
        return routes

    async def _list(self, kind: Kind, pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
        admin = await _administration(kind, pipeline, request)
        query = ledger_queries.parameters(request, "limit", "cursor")
        page = partial(admin.page, query.get("cursor"), ledger_queries.limit(query, default=1000))
        return private_json(await self._storage.read(LOOK_UP, page))

    async def _search(self, kind: Kind, pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
        await _authorize(pipeline, request)
        query = ledger_queries.parameters(request, "search", "page")
        page = ledger_queries.number(query, "page", 2**31) or 1
        listing = Listing(kind, pipeline.snapshot, self._storage.directory)
        return private_json(await listing.page(query.get("search", ""), page))

    async def _get(self, kind: Kind, pipeline: Pipeline, request: web.BaseRequest, name: str) -> web.Response:
        admin = await _administration(kind, pipeline, request)
        return private_json(await self._storage.read(LOOK_UP, partial(admin.get, name)))

    async def _create(self, kind: Kind, pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
        admin = await _administration(kind, pipeline, request)
        return await self._change(partial(admin.create, await self._body(pipeline, request)), status=201)

    async def _update(
        self, kind: Kind, pipeline: Pipeline, request: web.BaseRequest, name: str
    ) -> web.Response:
        admin = await _administration(kind, pipeline, request)
        return await self._change(partial(admin.update, name, await self._body(pipeline, request)))

    async def _rotate(self, pipeline: Pipeline, request: web.BaseRequest, name: str) -> web.Response:
        admin = await _administration("key", pipeline, request)
        return await self._change(partial(admin.rotate, name, await self._body(pipeline, request)))

    async def _delete(
        self, kind: Kind, pipeline: Pipeline, request: web.BaseRequest, name: str
    ) -> web.Response:
        return await self._change(partial((await _administration(kind, pipeline, request)).delete, name))

    async def _audit(self, pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
        await _authorize(pipeline, request)
        query = ledger_queries.parameters(request, "limit", "cursor")
        page = partial(audit_page, ledger_queries.number(query, "cursor", 2**62), ledger_queries.limit(query))
        return private_json(await self._storage.read(LOOK_UP, page))

    async def _usage(self, pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
        await _authorize(pipeline, request)
        query = ledger_queries.parameters(request, "from", "to", "by", "format", *GROUPS[1:])
        format, usage = ledger_queries.choice(query, "format", ("json", "csv")), ledger_queries.usage(query)
        rows = await self._storage.read(REPORT, usage.run)
        if format == "csv":
            return await ledger_queries.csv_response(usage, rows)
        return private_json({"from": usage.first, "to": usage.last, "data": rows})

    async def _requests(self, pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
        await _authorize(pipeline, request)
        query = ledger_queries.parameters(request, *REQUEST_FILTERS, "limit", "cursor")
        return private_json(await self._storage.read(REPORT, ledger_queries.requests(query)))

    async def _change(self, transaction: Callable[[Connection], Json], status: int = 200) -> web.Response:
        return private_json(await self._storage.change(transaction), status)

    async def _body(self, pipeline: Pipeline, request: web.BaseRequest) -> dict[str, Any]:
        downstream = HttpDownstream(request, pipeline.snapshot.config.server, self._limiter)
        data = await downstream.read_body(MAX_BODY, BufferQuota(BufferUsage(), 4 * MAX_BODY))
        return JsonObject.parse(data).to_dict() if data else {}


async def _administration(kind: Kind, pipeline: Pipeline, request: web.BaseRequest) -> Administration:
    key = await _authorize(pipeline, request)
    return Administration(
        kind, pipeline.snapshot.config, key.name if key.user is None else f"{key.name}:{key.user}"
    )


async def _authorize(pipeline: Pipeline, request: web.BaseRequest) -> Key:
    if (key := await pipeline.snapshot.keyring.authenticate(secret_of(request.headers))) is None:
        raise invalid_key("The admin API is never served to anonymous callers.")
    if request.method not in ("GET", "HEAD") and not key.manage:
        raise forbidden("This needs a key with `manage: true`.")
    if not key.admin:
        raise forbidden("This needs a key with `admin: true`.")
    return key
