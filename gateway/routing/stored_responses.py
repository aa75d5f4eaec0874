"""Sends a follow-up with `previous_response_id` to the account that stored that response."""

from cachetools import LRUCache

from gateway.core.errors import GatewayError, unsupported
from gateway.protocols.request import Api
from gateway.protocols.responses.ids import is_gateways_id
from gateway.routing.candidate import Candidate

MAX_IDS = 50_000
FIELD = "previous_response_id"


class StoredResponses:
    """Which replica issued each of the latest ids. It outlives reloads."""

    def __init__(self) -> None:
        self._issuers = LRUCache[int, str](MAX_IDS)

    def remember(self, id: str, issuer: Candidate) -> None:
        self._issuers[hash(id)] = issuer.replica.name

    def candidates_for(self, id: str, candidates: list[Candidate]) -> list[Candidate]:
        """The issuer or, for an id that this process does not know, all that could be it."""
        issuer = self._issuers.get(hash(id))
        if issuer is None and is_gateways_id(id):
            message = f"{FIELD} names a response that was not stored. Send the whole conversation as input."
            raise unsupported(message, FIELD)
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
