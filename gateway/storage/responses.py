"""Stored responses in the database. Every query is for given owners, and leaves out what has expired."""

import time
from collections.abc import Collection, Sequence

from sqlalchemy import ColumnElement, Connection, func, select, tuple_

from gateway.core.errors import request_too_large
from gateway.core.stored_response import StoredItem, StoredResponse
from gateway.storage.tables import response_items, responses

MAX_PRUNED_AT_ONCE = 200


def save(response: StoredResponse, items: Sequence[StoredItem], keep: float, connection: Connection) -> None:
    delete(response.id, [response.owner], connection)  # A backend may give the same id twice.
    row = {name: getattr(response, name) for name in response.__struct_fields__}
    connection.execute(responses.insert(), row | {"expires": time.time() + keep})
    if items:
        rows = [{"id": id, "body": body} for id, body in {each.id: each.body for each in items}.items()]
        connection.execute(
            response_items.insert().values(response_id=response.id, owner=response.owner), rows
        )


def find(id: str, owners: Sequence[str], connection: Connection) -> StoredResponse | None:
    columns = [responses.c[name] for name in StoredResponse.__struct_fields__]
    row = connection.execute(select(*columns).where(responses.c.id == id, _is_kept_for(owners))).first()
    return StoredResponse(*row) if row else None


def find_items(
    ids: Collection[str], owners: Sequence[str], max_bytes: int, connection: Connection
) -> dict[str, StoredItem]:
    items = response_items.c
    of_response = (items.response_id == responses.c.id) & (items.owner == responses.c.owner)
    query = (
        select(items.id, responses.c.issuer, items.body)
        .join_from(response_items, responses, of_response)
        .where(items.id.in_(ids), _is_kept_for(owners))
    )
    if (connection.scalar(query.with_only_columns(func.sum(func.length(items.body)))) or 0) > max_bytes:
        raise request_too_large(max_bytes)
    return {row.id: StoredItem(*row) for row in connection.execute(query.order_by(responses.c.expires))}


def delete(id: str, owners: Sequence[str], connection: Connection) -> None:
    _delete([(id, owner) for owner in owners], connection)


def prune(connection: Connection) -> bool:
    """Delete some of the expired responses. Returns whether more may be left."""
    query = select(responses.c.id, responses.c.owner).where(responses.c.expires <= time.time())
    expired = connection.execute(query.limit(MAX_PRUNED_AT_ONCE).with_for_update(skip_locked=True))
    if keys := [(id, owner) for id, owner in expired]:
        _delete(keys, connection)
    return len(keys) == MAX_PRUNED_AT_ONCE


def _delete(keys: list[tuple[str, str]], connection: Connection) -> None:
    for id in responses.c.id, response_items.c.response_id:
        # Without the first condition, SQLite would not use the index.
        matches = id.in_([each for each, _ in keys]) & tuple_(id, id.table.c.owner).in_(keys)
        connection.execute(id.table.delete().where(matches))


def _is_kept_for(owners: Sequence[str]) -> ColumnElement[bool]:
    return responses.c.owner.in_(owners) & (responses.c.expires > time.time())
