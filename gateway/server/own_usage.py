"""`/v1/usage` and `/v1/requests`: what a caller has used, and what it has left."""

from __future__ import annotations

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from aiohttp import web
from msgspec.structs import asdict

from gateway.auth.keys import Key
from gateway.auth.quota import Quota
from gateway.core.errors import GatewayError, invalid_key
from gateway.core.periods import period_end
from gateway.limits.quota_usage import QuotaStatus
from gateway.pipeline.pipeline import Pipeline
from gateway.server.http_downstream import secret_of
from gateway.server.responses import private_json

if TYPE_CHECKING:
    from gateway.storage.storage import Storage


async def own_usage(storage: Storage | None, pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
    key = await caller_of(pipeline, request)
    by_model = (quota for access in key.access for quota in access.model_quotas.values() if quota.is_limited)
    quotas = [*key.quotas, *by_model]
    statuses = list(zip(quotas, await pipeline.snapshot.limiter.statuses(quotas), strict=True))
    answer: dict[str, Any] = {
        "key": key.name,
        "team": key.team and key.team.name,
        "user": key.user,
        "expires": key.expires,
        "limits": [limit for each in statuses for limit in _limits(*each)],
        "budgets": [describe_budget(quota, status) for quota, status in statuses if quota.budget],
        "data": None,
    }
    if storage is not None:
        from gateway.server import ledger_queries
        from gateway.storage.database import DatabaseError

        asked = ledger_queries.parameters(request, "from", "to", "by")
        query = ledger_queries.usage(asked | ledger_queries.identity(key))
        answer |= {"from": query.first, "to": query.last}
        with suppress(DatabaseError):  # What is left of its limits is known all the same.
            answer["data"] = await storage.read_own(key.client, query.run)
    return private_json(answer)


async def own_requests(storage: Storage | None, pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
    key = await caller_of(pipeline, request)
    if storage is None:
        raise needs_database()
    from gateway.server import ledger_queries

    query = ledger_queries.parameters(request, "request_id", "user", "model", "status", "limit", "cursor")
    page = ledger_queries.requests(query | ledger_queries.identity(key))
    return private_json(await storage.read_own(key.client, page))


def needs_database() -> GatewayError:
    return GatewayError(404, "This route needs the `database` setting.", code="not_found")


async def caller_of(pipeline: Pipeline, request: web.BaseRequest) -> Key:
    if (key := await pipeline.snapshot.keyring.authenticate(secret_of(request.headers))) is None:
        raise invalid_key("An anonymous caller has no usage of its own.")
    return key


def _limits(quota: Quota, status: QuotaStatus | None) -> list[dict[str, Any]]:
    limits, owner = quota.limits, {"scope": quota.kind, "name": quota.name, "model": quota.model}
    used = (status.requests, status.tokens, status.running) if status else (None, None, None)
    return [
        {**owner, "type": name, "limit": limit, "remaining": None if count is None else max(limit - count, 0)}
        for (name, limit), count in zip(asdict(limits).items(), used, strict=True)
        if limit
    ]


def describe_budget(quota: Quota, status: QuotaStatus | None) -> dict[str, Any]:
    assert quota.budget is not None
    usd, per = quota.budget.usd, quota.budget.per
    return {
        "scope": quota.kind,
        "name": quota.name,
        "usd": usd,
        "per": per,
        "spent_usd": status and round(status.spent, 9),
        "remaining_usd": status and round(max(usd - status.spent - status.reserved_usd, 0), 9),
        "resets": period_end(per, status.now if status else time.time()),
    }
