"""A client of the Generic Guardrail API."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from gateway.backends.client import ApiClient, ApiProfile, decode_answer
from gateway.config.schema import BackendSettings, GuardrailSettings
from gateway.core.errors import GatewayError, bad_backend_response
from gateway.core.offload import offload_if_large
from gateway.telemetry.metrics import Metrics
from gateway.wire.http import HttpClient

ROUTE = "/beta/litellm_basic_guardrail_api"
MAX_REASON = 1000
_MAX_GROWTH = 8
"""How many times its request's size an answer may have. JSON's escapes alone can take six."""

logger = logging.getLogger(__name__)


class Question(Struct):
    input_type: Literal["request", "response"]
    texts: list[str]
    model: str
    litellm_call_id: str
    request_data: dict[str, str]


class _Verdict(Struct):
    action: Literal["NONE", "BLOCKED", "GUARDRAIL_INTERVENED"]
    blocked_reason: Any = None
    texts: list[str] | None = None


class Guardrail:
    def __init__(self, name: str, settings: GuardrailSettings, http: HttpClient, metrics: Metrics) -> None:
        self.name = name
        self.settings = settings
        server = BackendSettings.model_construct(type="guardrail", url=settings.url, api_key=settings.api_key)
        self._client = ApiClient(server, ApiProfile(key_header="x-api-key"), http)
        self._path = self._client.base_path.removesuffix(ROUTE) + ROUTE
        self._metrics = metrics
        self._is_failing = False

    async def check(self, question: Question, acquire: Callable[[int], None]) -> list[str]:
        """The texts to go on with. `acquire` is told of the bytes that the check holds."""
        side = question.input_type
        try:
            async with asyncio.timeout(self.settings.timeout):
                verdict = await self._ask(question, acquire)
        except TimeoutError:
            return self._fail(question, f"it did not answer within {self.settings.timeout:g} s")
        except GatewayError as error:
            if error.fault == "request":  # The gateway has no room. That must not switch a guardrail off.
                raise
            return self._fail(question, _cause(error))

        if self._is_failing:
            self._is_failing = False
            logger.warning("The guardrail %r answers again.", self.name)
        if verdict.action == "BLOCKED":
            self._metrics.guardrail_check(self.name, side, "blocked")
            reason = str(verdict.blocked_reason or "it gave no reason")[:MAX_REASON]
            summary = f"The guardrail {self.name!r} blocked the {side}"
            blocked = GatewayError(400, f"{summary}: {reason}", code="blocked_by_guardrail")
            blocked.traced_message = f"{summary}."  # The reason may quote the text.
            raise self._client.redact(blocked)
        texts = verdict.texts or question.texts
        self._metrics.guardrail_check(self.name, side, "passed" if texts == question.texts else "rewritten")
        return texts

    async def _ask(self, question: Question, acquire: Callable[[int], None]) -> _Verdict:
        body = await offload_if_large(sum(map(len, question.texts)), msgspec.json.encode, question)
        acquire(len(body))
        response = await self._client.send("POST", self._path, body)
        answer = await response.read(2**20 + _MAX_GROWTH * len(body), acquire=acquire)
        verdict = await offload_if_large(len(answer), decode_answer, answer, _Verdict)
        rewrites = verdict.action == "GUARDRAIL_INTERVENED" or (verdict.action == "NONE" and verdict.texts)
        if rewrites and len(verdict.texts or ()) != len(question.texts):
            raise bad_backend_response("it has another number of texts")
        return verdict

    def _fail(self, question: Question, cause: str) -> list[str]:
        self._metrics.guardrail_check(self.name, question.input_type, "failed")
        if not self._is_failing:
            self._is_failing = True
            logger.error(
                "The guardrail %r fails: %s. on_failure is %s.", self.name, cause, self.settings.on_failure
            )
        if self.settings.on_failure == "deny":
            raise unavailable(self.name, cause)
        return question.texts


def unavailable(name: str, cause: str) -> GatewayError:
    message = f"The guardrail {name!r} is unavailable: {cause}."
    return GatewayError(503, message, code="guardrail_unavailable", retry_after=1)


def _cause(error: GatewayError) -> str:
    """Never the service's own words, which may quote the texts."""
    if error.fault == "status":
        return f"it answered {error.status}"
    if error.code == "bad_backend_response":
        return "its answer is not a verdict with one text for each that was sent"
    return "it could not be reached"
