"""Keeps this process's `Directory` equal to the database's keys and teams."""

import asyncio
from collections.abc import Callable, Collection
from functools import partial
from typing import NamedTuple, TypeVar

import msgspec
from sqlalchemy import Connection, select

from gateway.auth.directory import Directory, StoredKey, StoredTeam
from gateway.storage import tables
from gateway.storage.database import CHANGE, FOLLOW, Database
from gateway.storage.tables import audit

T = TypeVar("T")

MAX_CHANGES = 500
"""After more than this many, everything is read again."""

_decode_secrets = msgspec.json.Decoder(dict[str, float | None]).decode


class _Position(NamedTuple):
    """The last change that was seen. Its time tells it from one with the same id, after a restored backup."""

    id: int = 0
    time: float = 0.0


class _Changes(NamedTuple):
    position: _Position
    keys: dict[str, StoredKey | None]
    teams: dict[str, StoredTeam | None]
    is_complete: bool = False
    """These are all of them, and not only those that changed."""
    secret: bytes = b""


class Follower:
    def __init__(self, database: Database) -> None:
        self.directory = Directory()
        self._database = database
        self._position: _Position | None = None
        self._lock = asyncio.Lock()

    async def catch_up(self) -> None:
        async with self._lock:
            self._apply(await self._database.run(FOLLOW, partial(_changes_since, self._position)))

    async def change(self, transaction: Callable[[Connection], T]) -> T:
        """The change is read back before it commits, so this process has it even if the database fails."""

        def change_and_read(connection: Connection) -> tuple[T, _Changes | None]:
            return transaction(connection), _changes_since(self._position, connection)

        async with self._lock:
            result, changes = await self._database.run(CHANGE, change_and_read)
            self._apply(changes)
        return result

    def _apply(self, changes: _Changes | None) -> None:
        if changes is None:
            return
        if changes.is_complete:
            self.directory.clear()
            self.directory.secret = changes.secret
        self.directory.update(changes.keys, changes.teams)
        self._position = changes.position


def _changes_since(seen: _Position | None, connection: Connection) -> _Changes | None:
    latest = connection.execute(select(audit.c.id, audit.c.time).order_by(audit.c.id.desc()).limit(1)).first()
    position = _Position(*latest or ())
    if position == seen:
        return None
    if seen is not None and 0 < position.id - seen.id <= MAX_CHANGES:
        rows = connection.execute(select(audit).where(audit.c.id >= seen.id)).all()
        if not seen.id or any((row.id, row.time) == seen for row in rows):
            keys, teams = ({row.name for row in rows if row.kind == kind} for kind in ("key", "team"))
            return _Changes(position, _keys(connection, keys), _teams(connection, teams))
    secret = connection.execute(select(tables.installation.c.secret)).scalar_one()
    return _Changes(position, _keys(connection), _teams(connection), True, secret.encode())


def _keys(connection: Connection, names: Collection[str] | None = None) -> dict[str, StoredKey | None]:
    columns = tables.keys.c
    query = select(columns.name, columns.settings, columns.created, columns.secrets).order_by(columns.created)
    rows = connection.execute(query if names is None else query.where(columns.name.in_(names)))
    found = {
        name: StoredKey(settings, created, _decode_secrets(secrets))
        for name, settings, created, secrets in rows
    }
    return dict.fromkeys(names or ()) | found


def _teams(connection: Connection, names: Collection[str] | None = None) -> dict[str, StoredTeam | None]:
    query = select(tables.teams)
    rows = connection.execute(query if names is None else query.where(tables.teams.c.name.in_(names)))
    return dict.fromkeys(names or ()) | {row.name: StoredTeam(row.settings, row.created) for row in rows}
