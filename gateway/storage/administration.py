"""Keys and teams, for the admin API and for `gateway keys`. Each public method is one transaction."""

from __future__ import annotations

import secrets
import time
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

import msgspec
from sqlalchemy import Connection, Row, func, select

from gateway.auth.directory import SECRET_PREFIX
from gateway.auth.keyring import digest_of
from gateway.config.schema import AccessSettings, Config, KeySettings
from gateway.core.errors import GatewayError, invalid_request
from gateway.core.periods import timestamp
from gateway.storage import tables
from gateway.storage.bodies import SECTIONS, merge_patch, read_grace, read_name, read_settings
from gateway.storage.database import lock
from gateway.storage.tables import audit

Json: TypeAlias = dict[str, Any]
Kind: TypeAlias = Literal["key", "team"]

MAX_SECRETS = 8
"""Of one key. A further rotation ends the oldest grace period."""

_SECRET_FIELDS = {"key", "key_sha256"}


class Administration:
    def __init__(self, kind: Kind, config: Config, actor: str) -> None:
        self._kind, self._config, self._actor = kind, config, actor
        self._table = tables.keys if kind == "key" else tables.teams
        self._in_file: Mapping[str, AccessSettings] = config.keys if kind == "key" else config.teams

    def page(self, after: str | None, limit: int, connection: Connection) -> Json:
        """The first page begins with all of the file's."""
        query = select(self._table).order_by(self._table.c.name).limit(limit + 1)
        rows = connection.execute(query.where(self._table.c.name > after) if after else query).all()
        listed = [] if after else [self._describe(name, each) for name, each in self._in_file.items()]
        listed += [self._describe_row(row) for row in rows[:limit] if row.name not in self._in_file]
        return {"data": listed, "next": rows[limit - 1].name if len(rows) > limit else None}

    def get(self, name: str, connection: Connection) -> Json:
        if name in self._in_file:
            return self._describe(name, self._in_file[name])
        return self._describe_row(self._stored(name, connection))

    def create(self, body: Json, connection: Connection) -> Json:
        name = read_name(self._kind, body.get("name"), self._config)
        lock(connection)
        values = self._checked({field: value for field, value in body.items() if field != "name"}, connection)
        if name in self._in_file or self._find(name, connection) is not None:
            raise _conflict(f"There is already a {self._kind} named {name!r}.")
        shown = {}
        if self._kind == "key":
            shown["key"], digest = _new_secret()
            values["secrets"] = _to_json({digest: None})
        connection.execute(self._table.insert().values(name=name, created=time.time(), **values))
        self._record("create", name, values["settings"], connection)
        return self.get(name, connection) | shown

    def update(self, name: str, body: Json, connection: Connection) -> Json:
        if body.get("name", name) != name:
            raise invalid_request("name: cannot be changed.", "name")
        patch = {field: value for field, value in body.items() if field != "name"}
        before = msgspec.json.decode(self._to_change(name, connection).settings)
        values = self._checked(merge_patch(before, patch), connection)
        connection.execute(self._table.update().where(self._table.c.name == name).values(values))
        after = msgspec.json.decode(values["settings"])
        self._record("update", name, _to_json({field: after.get(field) for field in patch}), connection)
        return self.get(name, connection)

    def rotate(self, name: str, body: Json, connection: Connection) -> Json:
        grace, now = read_grace(body), time.time()
        earlier = msgspec.json.decode(self._to_change(name, connection).secrets)
        # A shorter grace also shortens those of earlier secrets, so that a grace of 0 ends them all.
        ends = [(digest, min(until or now + grace, now + grace)) for digest, until in earlier.items()]
        secret, digest = _new_secret()
        kept = [*((each, until) for each, until in ends if until > now), (digest, None)][-MAX_SECRETS:]
        connection.execute(
            self._table.update().where(self._table.c.name == name).values(secrets=_to_json(dict(kept)))
        )
        self._record("rotate", name, _to_json({"grace": grace}), connection)
        return self.get(name, connection) | {"key": secret}

    def delete(self, name: str, connection: Connection) -> Json:
        self._to_change(name, connection)
        members = select(tables.keys.c.name).where(tables.keys.c.team == name).limit(1)
        if self._kind == "team" and (member := connection.scalar(members)) is not None:
            raise _conflict(
                f"The team {name!r} still has keys, such as {member!r}. Move or revoke them first."
            )
        connection.execute(self._table.delete().where(self._table.c.name == name))
        self._record("revoke" if self._kind == "key" else "delete", name, "{}", connection)
        return {"name": name, "deleted": True}

    def _checked(self, fields: Json, connection: Connection) -> Json:
        """The values of the row's columns."""

        def stored_team(name: str) -> str | None:
            row = connection.execute(select(tables.teams).where(tables.teams.c.name == name)).first()
            return str(row.settings) if row else None

        settings = read_settings(self._kind, fields, self._config, stored_team)
        values: Json = {"settings": settings.model_dump_json(exclude_defaults=True)}
        return values | {"team": settings.team} if isinstance(settings, KeySettings) else values

    def _find(self, name: str, connection: Connection) -> Row[Any] | None:
        if not name.isprintable():  # PostgreSQL refuses some such text, even to compare it.
            return None
        return connection.execute(select(self._table).where(self._table.c.name == name)).first()

    def _stored(self, name: str, connection: Connection) -> Row[Any]:
        if (row := self._find(name, connection)) is None:
            raise GatewayError(404, f"There is no {self._kind} named {name[:200]!r}.", code="not_found")
        return row

    def _to_change(self, name: str, connection: Connection) -> Row[Any]:
        if name in self._in_file:
            raise _conflict(f"The {self._kind} {name!r} is in the configuration file. Change it there.")
        lock(connection)
        return self._stored(name, connection)

    def _record(self, action: str, name: str, changes: str, connection: Connection) -> None:
        number = connection.execute(select(func.coalesce(func.max(audit.c.id), 0))).scalar_one() + 1
        entry = {"actor": self._actor, "action": action, "kind": self._kind, "name": name, "changes": changes}
        connection.execute(audit.insert().values(id=number, time=time.time(), **entry))

    def _describe_row(self, row: Row[Any]) -> Json:
        return self._describe(row.name, SECTIONS[self._kind].model_validate_json(row.settings), row.created)

    def _describe(self, name: str, settings: AccessSettings, created: float | None = None) -> Json:
        origin = {
            "source": "file" if created is None else "database",
            "created": created and timestamp(created),
        }
        return {"name": name, **settings.model_dump(mode="json", exclude=_SECRET_FIELDS), **origin}


def audit_page(before: int | None, limit: int, connection: Connection) -> Json:
    query = select(audit).order_by(audit.c.id.desc()).limit(limit + 1)
    rows = connection.execute(query.where(audit.c.id < before) if before else query).mappings().all()
    entries = [
        {**row, "time": timestamp(row["time"]), "changes": msgspec.Raw(row["changes"])}
        for row in rows[:limit]
    ]
    return {"data": entries, "next": str(rows[limit - 1]["id"]) if len(rows) > limit else None}


def _new_secret() -> tuple[str, str]:
    """With 256 random bits a plain hash is enough, unlike for a password."""
    secret = SECRET_PREFIX + secrets.token_urlsafe(32)
    return secret, digest_of(secret)


def _to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def _conflict(message: str) -> GatewayError:
    return GatewayError(409, message, code="conflict")
