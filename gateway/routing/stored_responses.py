"""Where stored responses are recorded, and which account a follow-up must go to."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

from cachetools import LRUCache

from gateway.core.errors import GatewayError
from gateway.core.stored_response import StoredItem, StoredResponse
from gateway.protocols.request import Api
from gateway.routing.candidate import Candidate

if TYPE_CHECKING:
    from gateway.storage.storage import Storage

MAX_IDS = 50_000
VALID_ID = re.compile(r"[!-~]{1,512}")
"""No other id is stored or looked up."""


class RecentResponses:
    """Without `keep_responses`: whose the providers' latest responses are. It outlives reloads."""

    def __init__(self) -> None:
        self._responses = LRUCache[str, StoredResponse](MAX_IDS)

    def get(self, id: str) -> StoredResponse | None:
        return self._responses.get(id)

    def add(self, response: StoredResponse) -> None:
        if VALID_ID.fullmatch(response.id):
            self._responses[response.id] = response

    def discard(self, id: str) -> None:
        self._responses.pop(id, None)


class KeptResponses:
    """With `keep_responses`: the database's copies. Each method can raise `DatabaseError`."""

    def __init__(self, storage: Storage, seconds: float) -> None:
        from gateway.storage import responses

        self._storage, self._queries, self._seconds = storage, responses, seconds

    async def save(self, response: StoredResponse, items: Sequence[StoredItem]) -> None:
        items = [item for item in items if VALID_ID.fullmatch(item.id)]
        await self._storage.write_responses(partial(self._queries.save, response, items, self._seconds))

    async def find(self, id: str, owners: Sequence[str]) -> StoredResponse | None:
        if not VALID_ID.fullmatch(id):
            return None
        return await self._storage.read_responses(partial(self._queries.find, id, owners))

    async def find_items(
        self, ids: Collection[str], owners: Sequence[str], max_bytes: int
    ) -> dict[str, StoredItem]:
        if not (valid := list(filter(VALID_ID.fullmatch, ids))):
            return {}
        return await self._storage.read_responses(partial(self._queries.find_items, valid, owners, max_bytes))

    async def delete(self, response: StoredResponse) -> None:
        await self._storage.write_responses(partial(self._queries.delete, response.id, [response.owner]))


def candidates_for(issuer: str | None, candidates: list[Candidate]) -> list[Candidate]:
    """The issuer of a follow-up's id or, if that is not known, all that could be it."""
    storing = [each for each in candidates if _stores_responses(each)]
    return [each for each in storing if each.replica.name == issuer] or storing or candidates


def is_unknown_id(error: GatewayError) -> bool:
    """Another account may know it."""
    text = f"{error.param} {error.code} {error.message[:200]}".lower().replace("_", " ")
    is_named = "previous response" in text or "response with id" in text
    return error.fault == "status" and error.status in (400, 404) and is_named and "not found" in text


def _stores_responses(candidate: Candidate) -> bool:
    codec = candidate.backend.codecs.get(Api.RESPONSES)
    return codec is not None and codec.api is Api.RESPONSES
