"""The stages of a Responses request: recall what it refers to, and store its answer.

A follow-up goes unchanged to the provider that stores all that it refers to, if that is one of its model's
targets. Any other gets the stored items written into its `input`, and can then go to any backend.
"""

from __future__ import annotations

import logging
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import Raw

from gateway.auth.owners import owners
from gateway.core.errors import GatewayError, request_too_large, unsupported
from gateway.core.offload import offload_if_large
from gateway.core.stored_response import StoredItem, StoredResponse
from gateway.endpoints.base import ParsedRequest
from gateway.protocols.errors import MALFORMED
from gateway.protocols.responses.history import PREVIOUS, FinalResponse, Input
from gateway.protocols.responses.ids import is_gateways_id
from gateway.protocols.responses.request_reader import NEEDS_STORED_RESPONSES
from gateway.routing.catalog import Model
from gateway.routing.stored_responses import VALID_ID, KeptResponses
from gateway.wire.json_object import JsonObject

if TYPE_CHECKING:
    from gateway.pipeline.context import RequestContext

logger = logging.getLogger(__name__)


@dataclass(slots=True)
class Recalled:
    previous_id: str | None
    is_relayed: bool = False
    """The request still has its references, so only a provider that stores responses can serve it."""
    issuer: str | None = None
    """That provider's replica, if it is known."""
    earlier: bytes | None = b"[]"
    """The conversation before the request's `input`. None if only the issuer knows it."""
    items: dict[str, StoredItem] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return len(self.earlier or b"") + sum(len(each.body or b"") for each in self.items.values())


async def recall(context: RequestContext, request: ParsedRequest[Any], model: Model) -> ParsedRequest[Any]:
    kept = context.snapshot.kept_responses
    if kept is None:
        context.recalled = _recall_recent(context, request.body)
        return request
    given = await offload_if_large(request.body.size, Input, request.body)
    recalled = context.recalled = Recalled(given.previous)
    if not (issuers := await _load(context, kept, given, recalled)):
        return request

    targets = model.targets_for(context.downstream.headers, context.key) if model.targets else []
    replicas = {replica.name for target in targets for replica in target.pool.replicas}
    if len(issuers) == 1 and issuers <= replicas and context.endpoint.uses_tokens:
        recalled.is_relayed, recalled.issuer = True, issuers.pop()
        return request
    if recalled.earlier is None:
        raise unsupported(
            "Only its provider has all of that conversation, and it cannot serve this request.", PREVIOUS
        )

    max_body = context.snapshot.config.server.max_body
    size = request.body.size + recalled.size
    body = await offload_if_large(size, _expand, request.body, given, recalled, max_body)
    context.quota.acquire(body.size + body.decoded_size)
    context.recalled = Recalled(given.previous)  # All that was loaded is in the body now.
    return await context.replace_body(body)


async def store(context: RequestContext, request: ParsedRequest[Any], answer: bytes) -> bytes:
    """Call it before the answer's end is sent, so that the client's next request finds it."""
    attempt, recalled, kept = context.attempt, context.recalled, context.snapshot.kept_responses
    assert attempt is not None and recalled is not None
    if request.body.get("store") is False:
        return answer
    record = StoredResponse(attempt.stored_id or "", caller(context)[0], request.model, attempt.issuer)
    if kept is None:
        if record.issuer is not None:
            context.snapshot.recent_responses.add(record)
        return answer
    size, max_body = len(answer) + request.body.size + recalled.size, context.snapshot.config.server.max_body
    try:
        marked, items = await offload_if_large(size, _fill_in, record, request, recalled, answer, max_body)
        context.quota.acquire(len(record.conversation or b""))
        await kept.save(record, items)
    except (GatewayError, *MALFORMED) as error:
        # The answer has been paid for, so it is served.
        reason = getattr(error, "reason", type(error).__name__)
        logger.warning("The response to the request %s could not be stored (%s).", context.request_id, reason)
        return answer
    return marked


def caller(context: RequestContext) -> list[str]:
    return owners(context.key, context.downstream.secret)


def not_stored(id: str, param: str | None = None, advice: str = "") -> GatewayError:
    """The same for an id that is unknown, expired or another key's."""
    code = "previous_response_not_found" if param == PREVIOUS else "not_found"
    message = f"Nothing is stored for this key under the id {id[:200]!r}. {advice}".strip()
    return GatewayError(404, message, code=code, param=param)


def _recall_recent(context: RequestContext, body: JsonObject) -> Recalled:
    """An id that this process does not know may be one that a provider gave to another process."""
    if type(id := body.get(PREVIOUS)) is not str or not id:
        return Recalled(None)
    known = context.snapshot.recent_responses.get(id)
    if known is None and is_gateways_id(id):
        raise unsupported(
            f"{PREVIOUS} names a response that was not stored. {NEEDS_STORED_RESPONSES}", PREVIOUS
        )
    if known is not None and known.owner not in caller(context):
        raise not_stored(id, PREVIOUS)
    return Recalled(id, is_relayed=True, issuer=known.issuer if known else None)


async def _load(
    context: RequestContext, kept: KeptResponses, given: Input, recalled: Recalled
) -> set[str | None]:
    """Returns the issuers of all that the request refers to. None stands for the gateway."""
    issuers, own = set(), caller(context)
    if given.previous is not None:
        if (previous := await kept.find(given.previous, own)) is None:
            raise not_stored(given.previous, PREVIOUS)
        recalled.earlier = previous.conversation
        issuers.add(previous.issuer)
    recalled.items = await kept.find_items(given.references, own, context.snapshot.config.server.max_body)
    if unknown := given.references - recalled.items.keys():
        raise not_stored(min(unknown), "input")
    context.quota.acquire(recalled.size)
    return issuers | {item.issuer for item in recalled.items.values()}


def _expand(body: JsonObject, given: Input, recalled: Recalled, max_body: int) -> JsonObject:
    if (items := given.conversation(recalled.earlier or b"[]", recalled.items, max_body)) is None:
        raise request_too_large(max_body)
    return JsonObject.parse(bytes(body.changed({"input": items}, without=[PREVIOUS])))


def _fill_in(
    record: StoredResponse, request: ParsedRequest[Any], recalled: Recalled, answer: bytes, max_body: int
) -> tuple[bytes, list[StoredItem]]:
    """Complete the record. Returns the answer as one that says it is stored, and its items."""
    response = FinalResponse(answer, request.stream)
    record.id = response.fields["id"]
    if not VALID_ID.fullmatch(record.id):
        raise ValueError
    if not response.is_stored_by_provider:
        record.issuer = None
    if record.issuer is None or (recalled.previous_id and not recalled.is_relayed):
        response.fields |= {"store": True, PREVIOUS: recalled.previous_id}
        answer = response.to_bytes()
    record.body, output = msgspec.json.encode(response.fields), response.output(record.issuer)
    if recalled.earlier is None or not response.is_finished:
        return answer, output
    if (items := Input(request.body).conversation(recalled.earlier, recalled.items, max_body)) is not None:
        record.conversation = msgspec.json.encode(items + [Raw(each.body) for each in output if each.body])
    return answer, output
