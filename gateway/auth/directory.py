"""The database's keys and teams, as this process last read them. Requests are authenticated from here."""

from __future__ import annotations

import time
from collections.abc import Mapping

from msgspec import Struct

from gateway.config.schema import KeySettings, TeamSettings

SECRET_PREFIX = "tg-"
"""Starts each secret that the gateway makes, so that scanners can recognise one that has leaked."""


class StoredTeam(Struct, gc=False):
    settings: str
    """As JSON, which is parsed only when it is needed."""
    created: float

    def parsed(self) -> TeamSettings:
        return TeamSettings.model_validate_json(self.settings)


class StoredKey(Struct, gc=False):
    settings: str
    created: float
    secrets: dict[str, float | None]
    """The SHA-256 of each secret, with the end of its grace period if it has been rotated out."""

    def parsed(self) -> KeySettings:
        return KeySettings.model_validate_json(self.settings)


class Directory:
    def __init__(self, is_loaded: bool = False) -> None:
        self.is_loaded = is_loaded
        self.keys: dict[str, StoredKey] = {}
        self.teams: dict[str, StoredTeam] = {}
        self.secret = b""
        """Random, and the same for every gateway on the database."""
        self.updates = 0
        """How often it has changed."""
        self._names: dict[str, str] = {}

    def owner_of(self, digest: str) -> str | None:
        if (name := self._names.get(digest)) is None:
            return None
        until = self.keys[name].secrets[digest]
        return name if until is None or time.time() < until else None

    def clear(self) -> None:
        self.keys, self.teams, self._names = {}, {}, {}

    def update(self, keys: Mapping[str, StoredKey | None], teams: Mapping[str, StoredTeam | None]) -> None:
        """None stands for one that is gone."""
        for name, key in keys.items():
            for digest in self.keys.pop(name).secrets if name in self.keys else ():
                self._names.pop(digest, None)
            if key is not None:
                self.keys[name] = key
                self._names.update(dict.fromkeys(key.secrets, name))
        for name, team in teams.items():
            self.teams.pop(name, None)
            if team is not None:
                self.teams[name] = team
        self.is_loaded = True
        self.updates += 1
