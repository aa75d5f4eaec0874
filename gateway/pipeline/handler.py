"""The stages in which generating differs from answering a token route."""

from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from msgspec import Struct

from gateway.core.errors import GatewayError
from gateway.limits.estimate import UsageEstimate
from gateway.pipeline.attempt import Attempt
from gateway.routing.candidate import Candidate
from gateway.routing.retry_plan import RetryPlan


class TargetsChangedError(Exception):
    """The configuration or its replicas have changed while the request waited, so it needs a new plan."""


class PreparedRequest(Struct):
    """A request that is ready for one target."""

    estimate: UsageEstimate
    max_tokens_overflows: bool = False
    """The prompt fits the target's window, but not together with all of `max_tokens`."""
    was_costly: bool = False
    """It had a large body or a batch to count, so it counts as a request even if it is now refused."""


Prepared = TypeVar("Prepared", bound=PreparedRequest)


class Handler(ABC, Generic[Prepared]):
    """Made for one request."""

    @abstractmethod
    def plan(self) -> RetryPlan: ...

    @abstractmethod
    async def prepare(self, candidate: Candidate) -> Prepared:
        """Raises if the candidate's target cannot serve the request."""

    async def schedule(
        self, plan: RetryPlan, candidate: Candidate, prepared: Prepared
    ) -> tuple[Candidate, Prepared] | None:
        """Where to send the request, once it may start. None asks for the next target.

        `send` must follow, because only that frees the request's place on the replica.
        """
        return plan.pick_replica(candidate), prepared

    @abstractmethod
    async def send(self, candidate: Candidate, prepared: Prepared, attempt: Attempt) -> bytes:
        """Returns a plain answer, or the last events of a stream."""

    async def answer_without_target(self, failure: GatewayError) -> bytes:
        raise failure
