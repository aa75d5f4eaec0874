"""The count routes of the Messages and Responses APIs. Their clients need a number, even an estimate."""

from dataclasses import dataclass, field
from typing import Any

from msgspec import Raw

from gateway.core.errors import GatewayError
from gateway.core.tokens import Tokenized
from gateway.counting.counter import TokenCounter
from gateway.counting.estimate import estimate_request
from gateway.endpoints.base import GenerationEndpoint, TokenAnswer, TokenEndpoint
from gateway.endpoints.generation import MESSAGES, RESPONSES
from gateway.endpoints.span_content.tokens import TokenizeContent
from gateway.protocols.request import Request
from gateway.wire.json_object import JsonObject


@dataclass(frozen=True, kw_only=True)
class CountTokens(TokenEndpoint[Request]):
    generation: GenerationEndpoint
    envelope: dict[str, Any] = field(default_factory=dict)

    def parse(self, body: JsonObject) -> Request:
        return self.generation.parse(body.changed({}, without=["stream"]) if "stream" in body else body)

    async def answer(self, content: Request, counter: TokenCounter) -> TokenAnswer:
        return self._answer(await counter.of_chat(content, "count"))

    def fall_back(self, content: Request, error: GatewayError) -> TokenAnswer:
        # If the backend cannot serve a field, the client gets the same error as when generating.
        if not error.is_unsupported or error.param not in (None, "messages"):
            raise error
        return self._answer(Tokenized(count=estimate_request(content.body), origin="estimate"))

    def _answer(self, result: Tokenized) -> TokenAnswer:
        if result.provider_answer is not None:
            return TokenAnswer(Raw(result.provider_answer), [result])
        return TokenAnswer({**self.envelope, "input_tokens": result.count}, [result])


COUNT_MESSAGES = CountTokens(
    "/v1/messages/count_tokens", api=MESSAGES.api, format_error=MESSAGES.format_error, generation=MESSAGES
)
COUNT_RESPONSES = CountTokens(
    "/v1/responses/input_tokens",
    api=RESPONSES.api,
    generation=RESPONSES,
    span_content=TokenizeContent(always_chat=True),
    envelope={"object": "response.input_tokens"},
)
