"""The guardrail stages: which guardrails a request has, its check, and the check of its answer."""

from typing import Any

from gateway.config.schema import FallbackTarget
from gateway.endpoints.base import ParsedRequest
from gateway.guardrails.checks import Checks, describe_caller
from gateway.pipeline.context import RequestContext
from gateway.routing.catalog import Model


def guardrail_names(context: RequestContext, model: Model) -> list[str]:
    """The team's, then the model's, then those of each fallback model that could serve the request."""
    key, headers = context.key, context.downstream.headers
    names = [*(key.team.guardrails if key and key.team else ()), *model.settings.guardrails]
    for target in model.targets:
        if isinstance(target.settings, FallbackTarget) and target.accepts(headers, key):
            names += target.settings.guardrails
    return list(dict.fromkeys(names))


def checks_for(context: RequestContext, model: Model, requested: str) -> Checks | None:
    if not (names := guardrail_names(context, model)):
        return None
    caller = describe_caller(context.key, context.end_user())
    return Checks(names, context.snapshot.guardrails, requested, context.request_id, caller, context.quota)


async def check_request(
    context: RequestContext, request: ParsedRequest[Any], model: Model
) -> ParsedRequest[Any]:
    """Returns the request as the guardrails left it."""
    checks = context.checks = checks_for(context, model, request.model)
    if checks is not None and (body := await checks.request(request.body)) is not request.body:
        request = await context.replace_body(body)
    context.is_checked = True
    return request


async def check_answer(context: RequestContext, answer: bytes) -> bytes:
    checks, attempt = context.checks, context.attempt
    assert checks is not None
    check = checks.answer(answer, (attempt and attempt.headers.get("content-type")) or "application/json")
    return await (attempt.held.during(check) if attempt and attempt.held else check)
