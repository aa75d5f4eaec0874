"""Answering a token route from a model's tokenizer, engine or provider."""

from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.core.offload import offload_if_large
from gateway.core.usage import Usage
from gateway.counting.counter import Counter
from gateway.counting.source import SOURCE_HEADER
from gateway.endpoints.base import TokenAnswer, TokenEndpoint
from gateway.limits.limiter import Demand
from gateway.pipeline.call import Attempt, Call
from gateway.routing.balance import weighted
from gateway.routing.plan import Plan
from gateway.routing.route import Route, token_routes


async def tokenize(call: Call, endpoint: TokenEndpoint[Any], question: Any) -> bytes:
    await call.admit(Demand())
    try:
        answer = await _ask(call, endpoint, question)
    except GatewayError as error:
        answer = await offload_if_large(
            call.record.body.size if call.record.body else 0, endpoint.fall_back, question, error
        )
    count = sum(result.count for result in answer.results)
    if answer.results:
        call.record.tokenized, call.record.usage = answer.results, Usage(input=count)
        call.headers["x-gateway-prompt-tokens"] = str(count)
        call.headers[SOURCE_HEADER] = answer.results[0].origin
    return await offload_if_large(count, msgspec.json.encode, answer.json)


async def _ask(call: Call, endpoint: TokenEndpoint[Any], question: Any) -> TokenAnswer:
    model = call.model
    if not model.targets:
        window = model.settings.context_window
        counter = Counter(model.sources, None, call.requested, None, call.upstream_headers, window)
        return await endpoint.answer(question, counter)
    routes = token_routes(model.targets_for(call.client.headers), call.requested)
    plan = Plan(routes, model.settings.attempts, weighted)
    while True:
        route = await plan.next()
        try:
            return await _attempt(call, route, endpoint, question)
        except GatewayError as error:
            tokenizer_refused = error.code == "backend_auth_failed" and error.fault == "request"
            if error.is_unsupported or error.overflow or tokenizer_refused:
                plan.rule_out(route.target, error)
            else:
                plan.failed(route, error)


async def _attempt(call: Call, route: Route, endpoint: TokenEndpoint[Any], question: Any) -> TokenAnswer:
    target = route.target
    edits, headers = target.settings.body, call.upstream_headers
    counter = Counter(target.sources, route.backend, route.model, edits, headers, route.window)
    if target.sources.tokenizer is not None:  # The backend has no part in it, so its metrics have none.
        return await endpoint.answer(question, counter)
    with Attempt(call, route):
        return await endpoint.answer(question, counter)
