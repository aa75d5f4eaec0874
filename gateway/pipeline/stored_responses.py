"""Answers GET, DELETE and cancel of a stored response: from its provider, or else from the gateway's copy."""

import msgspec

from gateway.backends.base import Backend
from gateway.core.errors import GatewayError, invalid_request
from gateway.core.stored_response import StoredResponse
from gateway.endpoints.stored_responses import StoredResponseEndpoint
from gateway.pipeline.context import RequestContext
from gateway.pipeline.guarding import check_answer, checks_for
from gateway.pipeline.recall import caller, not_stored
from gateway.routing.retry_plan import auth_failed

_ADVICE = (
    "Without database.keep_responses, each gateway process knows only what providers lately stored for it."
)


async def serve_stored(context: RequestContext, endpoint: StoredResponseEndpoint) -> bytes:
    if endpoint.method == "GET":
        query = await context.downstream.read_body(context.snapshot.config.server.max_body, context.quota)
        endpoint.parse(endpoint.decode(query, ""))
    stored = await _find(context, context.downstream.response_id or "")
    replicas = (replica for pool in context.snapshot.pools.values() for replica in pool.replicas)
    provider = next((each.backend for each in replicas if each.name == stored.issuer), None)

    if endpoint.method == "DELETE":
        return await _delete(context, stored, provider)
    if provider is not None:
        # The provider has the answer as it was before any guardrail rewrote it.
        name = context.snapshot.catalog.resolve(stored.model)
        context.model = context.snapshot.catalog.find(name, context.key)
        context.checks = checks_for(context, context.model, name)
        answer = await _relay(context, provider, endpoint.method, stored.id)
        return await check_answer(context, answer) if context.checks_answer else answer
    if stored.body is None:
        raise not_stored(stored.id, advice="Its backend is no longer in the configuration.")
    if endpoint.method == "POST":
        raise invalid_request("Only a response that a provider runs in the background can be cancelled.")
    context.quota.acquire(len(stored.body))
    return stored.body


async def _find(context: RequestContext, id: str) -> StoredResponse:
    kept, owners = context.snapshot.kept_responses, caller(context)
    stored = await kept.find(id, owners) if kept else context.snapshot.recent_responses.get(id)
    if stored is None or stored.owner not in owners:
        raise not_stored(id, advice="" if kept else _ADVICE)
    return stored


async def _delete(context: RequestContext, stored: StoredResponse, provider: Backend | None) -> bytes:
    """The provider goes first, so that the client can try again if that fails."""
    try:
        if provider is not None:
            await _relay(context, provider, "DELETE", stored.id)
    except GatewayError as error:
        if error.status != 404:
            raise
    context.snapshot.recent_responses.discard(stored.id)
    if (kept := context.snapshot.kept_responses) is not None:
        await kept.delete(stored)
    return msgspec.json.encode({"id": stored.id, "object": "response", "deleted": True})


async def _relay(context: RequestContext, provider: Backend, method: str, id: str) -> bytes:
    attempt = context.begin_attempt()
    attempt.begin_call(provider, None, context.metrics)
    try:
        response = await provider.stored_response(method, id, context.upstream_headers)
        answer = await response.read(acquire=context.quota.acquire)
    except BaseException as error:
        attempt.end_call(error, context.metrics)
        if isinstance(error, GatewayError) and error.status == 401:
            raise auth_failed(provider.name, error) from None
        raise
    attempt.end_call(None, context.metrics)
    return answer
