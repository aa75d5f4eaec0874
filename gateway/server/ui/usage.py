"""`/ui/usage`: a report of bounded size. A caller that is no admin gets only its own usage."""

from dataclasses import replace
from functools import partial

from aiohttp import web
from sqlalchemy import Connection

from gateway.core.errors import invalid_request
from gateway.pipeline.pipeline import Pipeline
from gateway.server import ledger_queries
from gateway.server.own_usage import caller_of
from gateway.server.responses import private_json
from gateway.server.ui.listing import Listing
from gateway.storage.database import REPORT
from gateway.storage.reports import MEASURES, Json, Measure, UsageQuery
from gateway.storage.storage import Storage

MAX_DAYS = 366
MAX_ROWS = 50
MAX_SERIES = 5

_GROUPS = ("team", "key", "model")


async def usage_report(storage: Storage, pipeline: Pipeline, request: web.BaseRequest) -> web.Response:
    key = await caller_of(pipeline, request)
    query = ledger_queries.parameters(request, "from", "to", "by", "measure", "format", *_GROUPS)
    by = ledger_queries.choice(query, "by", _GROUPS)
    measure = ledger_queries.choice(query, "measure", list(MEASURES))
    usage = ledger_queries.usage(query | {"by": by} | ({} if key.admin else ledger_queries.identity(key)))
    read = partial(storage.read, REPORT) if key.admin else partial(storage.read_own, key.client)

    if ledger_queries.choice(query, "format", ("json", "csv")) == "csv":
        daily = replace(usage, groups=["day", by])
        return await ledger_queries.csv_response(daily, await read(daily.run))
    if (usage.last - usage.first).days >= MAX_DAYS:
        raise invalid_request(f"The page shows at most {MAX_DAYS} days at once.", "from")

    report = await read(partial(_report, usage, measure))
    if key.admin and by != "model":
        listing = Listing("key" if by == "key" else "team", pipeline.snapshot, storage.directory)
        budgets = await listing.budgets([row[by] for row in report["rows"]])
        report["rows"] = [row | {"budget": budgets.get(row[by])} for row in report["rows"]]
    return private_json({"from": usage.first, "to": usage.last, "by": by, "measure": measure, **report})


def _report(usage: UsageQuery, measure: Measure, connection: Connection) -> Json:
    """The largest rows, the totals of each day, and each day's part of the first few rows."""
    (by,), daily = usage.groups, replace(usage, groups=["day"])
    rows, count = usage.largest(measure, MAX_ROWS, connection)
    series = [
        replace(daily, filters=usage.filters | {by: row[by] or ""}).run(connection)
        for row in rows[:MAX_SERIES]
    ]
    return {"rows": rows, "row_count": count, "days": daily.run(connection), "series": series}
