"""Turns a URL's query into a reading of the ledger. Imported only with a database."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from aiohttp import web
from sqlalchemy import Connection

from gateway.auth.keys import Key
from gateway.config.errors import suggestion
from gateway.core.errors import invalid_request
from gateway.core.text import for_storage, printable
from gateway.storage.reports import REQUEST_FILTERS, Json, UsageQuery, requests_page, to_csv
from gateway.storage.tables import GROUPS

T = TypeVar("T", bound=str)

MAX_LIMIT = 10_000
MAX_PARAMETER = 256


def parameters(request: web.BaseRequest, *known: str) -> dict[str, str]:
    """An empty one is left out. An unknown one is refused, since a misspelt filter would show too much."""
    query: dict[str, str] = {}
    for name, text in request.query.items():
        if name not in known:
            raise invalid_request(
                f"{name[:40]!r} is not a parameter{suggestion(name, known)}", for_storage(name)
            )
        if name in query and name != "by":
            raise invalid_request(f"{name}: may be given only once.", name)
        text = for_storage(text) if name in ("user", "model") else printable(text)[:MAX_PARAMETER]
        query[name] = f"{query[name]},{text}" if name in query else text
    return {name: text for name, text in query.items() if text}


def number(query: Mapping[str, str], name: str, highest: int) -> int | None:
    if (text := query.get(name)) is None:
        return None
    if not text.isdecimal() or not 0 < int(text) <= highest:
        raise invalid_request(f"{name}: must be a whole number from 1 to {highest}.", name)
    return int(text)


def limit(query: Mapping[str, str], default: int = 100) -> int:
    return number(query, "limit", MAX_LIMIT) or default


def choice(query: Mapping[str, str], name: str, choices: Sequence[T]) -> T:
    """The first is the default."""
    text = query.get(name, choices[0]).lower()
    if (chosen := next((each for each in choices if each == text), None)) is None:
        raise invalid_request(f"{name}: must be {' or '.join(choices)}.", name)
    return chosen


def identity(key: Key) -> dict[str, str]:
    """The filters that select a caller's own rows."""
    return {"key": key.name, "key_id": key.id} | ({} if key.user is None else {"user": key.user})


def usage(query: Mapping[str, str]) -> UsageQuery:
    parsed = UsageQuery.parse(query.get("from"), query.get("to"), query.get("by"))
    parsed.filters = {name: query[name] for name in (*GROUPS, "key_id") if name in query}
    return parsed


async def csv_response(usage: UsageQuery, rows: Sequence[Json]) -> web.Response:
    disposition = f'attachment; filename="usage-{usage.first}-to-{usage.last}.csv"'
    return web.Response(
        text=await asyncio.to_thread(to_csv, usage.columns, rows),
        content_type="text/csv",
        headers={"content-disposition": disposition, "cache-control": "no-store"},
    )


def requests(query: Mapping[str, str]) -> Callable[[Connection], Json]:
    filters: dict[str, str | int] = {
        name: query[name] for name in (*REQUEST_FILTERS, "key_id") if name in query
    }
    status = query.get("status", "").lower()
    if only_failed := status == "failed":
        del filters["status"]
    elif status.isdecimal() and 0 < int(status) < 1000:
        filters["status"] = int(status)
    elif status:
        raise invalid_request("status: must be a number, such as 429, or `failed`.", "status")
    return partial(requests_page, filters, only_failed, _position(query.get("cursor")), limit(query))


def _position(cursor: str | None) -> tuple[float, int] | None:
    if cursor is None:
        return None
    time, _, id = cursor.partition("_")
    if not (time.replace(".", "", 1).isdecimal() and id.isdecimal() and len(id) < 19):
        raise invalid_request("cursor: must be the `next` of an earlier page.", "cursor")
    return float(time), int(id)
