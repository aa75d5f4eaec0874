"""Generating on a model whose requests may have to wait: the schedule stage, and its end after the call."""

from functools import partial

from gateway.limits.estimate import DEFAULT_OUTPUT
from gateway.pipeline.attempt import Attempt
from gateway.pipeline.generation import GenerationHandler
from gateway.pipeline.handler import TargetsChangedError
from gateway.pipeline.preparation import PreparedGeneration
from gateway.routing.candidate import UNPREPARED, Candidate
from gateway.routing.retry_plan import RetryPlan
from gateway.scheduling.choice import PendingRequest, Ticket
from gateway.scheduling.placement import Placement
from gateway.scheduling.prompt import HashedPrompt


class ScheduledGenerationHandler(GenerationHandler):
    _prepared: dict[Candidate, PreparedGeneration]
    _placement: Placement[Candidate] | None

    def plan(self) -> RetryPlan:
        self._prepared, self._placement = {}, None
        if self._context.ticket is not None:
            self._context.ticket.spills = 0
        return super().plan()

    async def schedule(
        self, plan: RetryPlan, candidate: Candidate, prepared: PreparedGeneration
    ) -> tuple[Candidate, PreparedGeneration] | None:
        snapshot, ticket = self._context.snapshot, self._ticket()
        await self._record_prepared(plan.prepared_like(candidate), prepared, ticket)
        plan.move_to(None)
        # Equally preferred targets may differ in payload or window, so prepare for each before picking.
        if not _choices(plan, ticket):
            return None

        balancer = None if self._model.settings.balance == "tokens" else self._balancer()
        request = PendingRequest(ticket, partial(_choices, plan, ticket), balancer, plan.spill)
        spills = ticket.spills
        placement = self._placement = await snapshot.scheduler.start(request, snapshot.limiter)
        if placement is None:
            if ticket.spills == spills:
                raise TargetsChangedError
            return None
        plan.move_to(placement.choice)
        # After a spill, the replica may be another model's than the one that was prepared for last.
        if (reservation := self._context.reservation) is not None and reservation.fallback_shares:
            reservation.turn_to(self._fallback_quotas(placement.choice))
        return placement.choice, self._prepared[placement.choice]

    async def send(self, candidate: Candidate, prepared: PreparedGeneration, attempt: Attempt) -> bytes:
        placement = attempt.placement = self._placement
        assert placement is not None
        if placement.cache_miss is not None:
            attempt.headers["x-gateway-cache-miss"] = str(placement.cache_miss)
        is_served = False
        try:
            unsent = await super().send(candidate, prepared, attempt)
            is_served = True
            return unsent
        finally:
            had_output, usage = is_served or attempt.first_token is not None, attempt.usage
            placement.finish(had_output, usage)
            attempt.cache_miss = placement.cache_miss if had_output else None
            self._context.snapshot.scheduler.charge_output(self._ticket(), (usage and usage.output) or 0)

    def _ticket(self) -> Ticket:
        context, model = self._context, self._model
        if (ticket := context.ticket) is None:
            ticket = context.ticket = Ticket(model.name, model.settings.queue, context.client)
            ticket.is_stream = self._parsed.stream
            if context.key is not None:
                ticket.priority, ticket.weight = context.key.priority, context.key.weight
                ticket.sharing_team = context.key.sharing_team
        return ticket

    async def _record_prepared(
        self, candidates: list[Candidate], prepared: PreparedGeneration, ticket: Ticket
    ) -> None:
        prompt = prepared.prompt or HashedPrompt(await self._preparer.prompt_tokens(prepared))
        continuation = self._context.snapshot.scheduler.conversations.recognise(ticket.owner, prompt)
        max_output = (prepared.payload.max_tokens or DEFAULT_OUTPUT) * self._parsed.content.choices
        for each in candidates:
            each.prompt, each.continuation = prompt, continuation
            each.input_tokens, each.max_output = prepared.exact_tokens or prompt.tokens, max_output
            self._prepared[each] = prepared


def _choices(plan: RetryPlan, ticket: Ticket) -> list[Candidate]:
    """The replicas that are preferred now, unless the request has yet to be prepared for one of them."""
    best = plan.best_ready()
    if best and ticket.spills:
        best = plan.spilled_before(best[0]) + best
    return [] if any(candidate.prompt is UNPREPARED for candidate in best) else best
