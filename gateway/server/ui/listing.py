"""`/ui/keys` and `/ui/teams`: those of the file and of the database, with what they have spent."""

from collections.abc import Mapping, Sequence
from typing import Any

from gateway.auth.directory import Directory, StoredKey, StoredTeam
from gateway.auth.quota import Quota
from gateway.config.schema import AccessSettings
from gateway.core.errors import database_unavailable
from gateway.pipeline.snapshot import Snapshot
from gateway.server.own_usage import describe_budget
from gateway.storage.administration import Kind

PAGE_SIZE = 50

# Picked by name, so that no secret comes along.
_SHOWN = {"team", "models", "limits", "budget", "expires", "admin", "manage"}


class Listing:
    """It reads the copy that requests are authenticated from, so a search asks nothing of the database."""

    def __init__(self, kind: Kind, snapshot: Snapshot, directory: Directory) -> None:
        if not directory.is_loaded:
            raise database_unavailable("The gateway has not loaded its keys from the database yet.")
        config = snapshot.config
        self._kind, self._limiter = kind, snapshot.limiter
        self._in_file: Mapping[str, AccessSettings] = config.keys if kind == "key" else config.teams
        self._stored: Mapping[str, StoredKey | StoredTeam] = (
            directory.keys if kind == "key" else directory.teams
        )

    async def page(self, search: str, number: int) -> dict[str, Any]:
        """Those whose name contains `search`, in the order of their names. Pages count from 1."""
        search = search.casefold()
        names = [name for name in self._in_file.keys() | self._stored.keys() if search in name.casefold()]
        pages = max(-(-len(names) // PAGE_SIZE), 1)
        number = min(number, pages)
        shown = sorted(names)[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
        rows = [self._describe(name) for name in shown]
        budgets = await self.budgets(shown)
        data = [row | {"spending": budgets.get(row["name"])} for row in rows]
        return {"data": data, "total": len(names), "page": number, "pages": pages}

    async def budgets(self, names: Sequence[str]) -> dict[str, dict[str, Any]]:
        """By name, for those that exist and have one. These are the figures that requests are held to."""
        quotas = [
            Quota(self._kind, name, None, settings.budget)
            for name in names
            if (settings := self._settings(name)) is not None and settings.budget is not None
        ]
        statuses = zip(quotas, await self._limiter.statuses(quotas), strict=True)
        return {quota.name: describe_budget(quota, status) for quota, status in statuses}

    def _settings(self, name: str) -> AccessSettings | None:
        if name in self._in_file:
            return self._in_file[name]
        return self._stored[name].parsed() if name in self._stored else None

    def _describe(self, name: str) -> dict[str, Any]:
        settings = self._settings(name)
        assert settings is not None
        source = "file" if name in self._in_file else "database"
        return {"name": name, "source": source, **settings.model_dump(mode="json", include=_SHOWN)}
