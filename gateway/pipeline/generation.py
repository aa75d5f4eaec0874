"""Generating: pick a target, count, reserve, call it, and on failure go round again."""

import asyncio
from functools import partial

from gateway.core.errors import GatewayError, unsupported
from gateway.core.offload import offload_if_large
from gateway.counting.source import SOURCE_HEADER
from gateway.pipeline.accounting import account
from gateway.pipeline.call import Attempt, Call
from gateway.pipeline.sizing import Job, prepare
from gateway.pipeline.streaming import StreamPump
from gateway.protocols.errors import MALFORMED, malformed_answer
from gateway.protocols.request import Request
from gateway.routing.affinity import affinity
from gateway.routing.balance import by_prefix, least_busy, weighted
from gateway.routing.catalog import Target
from gateway.routing.plan import Balancer, Plan
from gateway.routing.route import Route, generation_routes
from gateway.wire.http import HttpResponse

_ATTEMPT_HEADERS = (
    "x-gateway-backend-request-id",
    "x-gateway-max-tokens",
    "x-gateway-prompt-tokens",
    SOURCE_HEADER,
)


async def generate(call: Call, request: Request) -> bytes:
    """A plain answer, or the end of a stream."""
    model = call.model
    if not model.targets:
        raise unsupported("This model has no targets, so it serves only the token routes.", "model")
    call.record.stream = request.stream
    routes = generation_routes(model.targets_for(call.client.headers), call.requested)
    client = call.record.key or call.record.client or ""
    plan = Plan(routes, model.settings.attempts, _balancer(model.settings.balance, request), client)
    jobs: dict[Target, Job] = {}
    while True:
        route = await plan.next()
        # From now and not from the call, or a burst would all pick one replica while it waits to be counted.
        route.health.in_flight += 1
        try:
            if (job := await _admitted_job(call, request, route, plan, jobs)) is None:
                continue
            try:
                answer = await _attempt(call, route, job)
            except GatewayError as error:
                if call.outlet is not None:
                    plan.broke_off(route, error)
                    raise
                plan.failed(route, error)
            except asyncio.CancelledError:
                if call.record.first_token is None:
                    plan.abandoned(route)
                raise
            else:
                plan.succeeded(route)
                return answer
        finally:
            route.health.in_flight -= 1


async def _admitted_job(
    call: Call, request: Request, route: Route, plan: Plan, jobs: dict[Target, Job]
) -> Job | None:
    """The request as counted and reserved for this route. None when the plan has to choose again."""
    if (job := jobs.get(route.target)) is None:
        try:
            job = jobs[route.target] = await prepare(call, request, route)
        except GatewayError as error:
            plan.rule_out(route.target, error)
            return None
        if job.is_tight:
            plan.put_last(route.target)
            return None
    if call.lease is None:
        await call.admit(job.demand())
        return job
    try:
        await call.lease.grow(job.demand())  # A fallback may count more or cost more.
    except GatewayError as error:
        plan.rule_out(route.target, error)
        return None
    return job


def _balancer(name: str, request: Request) -> Balancer:
    if name == "prefix":
        return partial(by_prefix, affinity=affinity(request))
    return least_busy if name == "least_busy" else weighted


async def _attempt(call: Call, route: Route, job: Job) -> bytes:
    if call.record.attempts:
        for name in _ATTEMPT_HEADERS:
            call.headers.pop(name, None)
    call.headers.update(job.headers)
    call.codec, call.record.usage = None, None
    try:
        with Attempt(call, route):
            response = await route.backend.generate(job.payload, call.upstream_headers)
            if request_id := route.backend.request_id(response):
                call.headers["x-gateway-backend-request-id"] = request_id
            answer = await (_stream if job.payload.request.stream else _read)(call, job, response)
    except BaseException as error:
        if call.outlet is not None or isinstance(error, asyncio.CancelledError):
            account(call, route, job, None)
        raise
    account(call, route, job, answer)
    return answer


def _content_type(response: HttpResponse, expected: str) -> str:
    """The backend's own spelling, when it names what the client is really getting."""
    sent = response.headers.get("content-type", expected)
    return sent if sent.startswith(expected) and sent.isascii() and sent.isprintable() else expected


async def _read(call: Call, job: Job, response: HttpResponse) -> bytes:
    body = await response.read()
    try:
        reply = await offload_if_large(len(body), job.payload.codec.reply, job.payload, body)
    except MALFORMED as error:
        raise malformed_answer(error) from None
    call.record.response_model, call.record.usage = reply.model, reply.usage
    call.headers["content-type"] = _content_type(response, "application/json")
    return reply.body


async def _stream(call: Call, job: Job, response: HttpResponse) -> bytes:
    call.headers["content-type"] = _content_type(response, "text/event-stream")
    try:
        codec = call.codec = job.payload.codec.stream(job.payload, job.exact_prompt_tokens)
        try:
            return await StreamPump(call, response, codec).run()
        finally:
            call.record.response_model, call.record.usage = codec.model, codec.usage
    except BaseException:
        response.close()
        raise
