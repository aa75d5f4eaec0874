"""The count routes of the Messages and Responses APIs. Their clients need a number, if only a guess."""

from dataclasses import dataclass, field
from typing import Any

from msgspec import Raw

from gateway.core.errors import GatewayError
from gateway.core.tokens import Tokenized
from gateway.counting.counter import Counter
from gateway.counting.prompts import conversation
from gateway.endpoints.base import GenerationEndpoint, TokenAnswer, TokenEndpoint
from gateway.endpoints.generation import MESSAGES, RESPONSES
from gateway.endpoints.span_content.tokens import TokenizeContent
from gateway.protocols.request import Request
from gateway.tokenization.estimate import estimate_tokens
from gateway.wire.json_object import JsonObject


@dataclass(frozen=True, kw_only=True)
class Count(TokenEndpoint[Request]):
    of: GenerationEndpoint
    envelope: dict[str, Any] = field(default_factory=dict)

    def parse(self, body: JsonObject) -> Request:
        return self.of.parse(body.changed({}, without=["stream"]) if "stream" in body else body)

    async def answer(self, question: Request, counter: Counter) -> TokenAnswer:
        return self._answer(await counter.of_chat(question, "count"))

    def fall_back(self, question: Request, error: GatewayError) -> TokenAnswer:
        # A field that the backend cannot serve is the client's to hear about, as it would when generating.
        if not error.is_unsupported or error.param not in (None, "messages"):
            raise error
        return self._answer(Tokenized(count=estimate_tokens(conversation(question, None)), origin="estimate"))

    def _answer(self, result: Tokenized) -> TokenAnswer:
        if result.provider_answer is not None:
            return TokenAnswer(Raw(result.provider_answer), [result])
        return TokenAnswer({**self.envelope, "input_tokens": result.count}, [result])


COUNT_MESSAGES = Count(
    "/v1/messages/count_tokens", api=MESSAGES.api, format_error=MESSAGES.format_error, of=MESSAGES
)
COUNT_RESPONSES = Count(
    "/v1/responses/input_tokens",
    api=RESPONSES.api,
    of=RESPONSES,
    span_content=TokenizeContent(always_chat=True),
    envelope={"object": "response.input_tokens"},
)
