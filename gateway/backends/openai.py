"""OpenAI, and any other server of its API."""

import msgspec

from gateway.backends.base import Headers
from gateway.backends.engine import engine_codecs, lacks_route
from gateway.backends.provider import ProviderBackend
from gateway.backends.vllm import VllmCompatible
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError
from gateway.core.tokens import Tokenized
from gateway.protocols.errors import MALFORMED, malformed_answer
from gateway.protocols.openai.hosted import HOSTED_CODECS
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.protocols.responses.relay import ResponsesRelay
from gateway.wire.http import HttpClient

_HOST = "api.openai.com"


class _InputTokens(msgspec.Struct):
    input_tokens: int


class OpenAI(ProviderBackend, VllmCompatible):
    provider = "openai"
    default_url = f"https://{_HOST}/v1"

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.api_path = self.base_path or "/v1"
        is_hosted = self.server.host == _HOST or self.server.host.endswith(f".{_HOST}")
        self.has_tokenizer = not is_hosted
        self.codecs = {
            **engine_codecs(),
            **(HOSTED_CODECS if is_hosted else {}),
            Api.RESPONSES: ResponsesRelay(),
        }

    def health_path(self) -> str:
        return f"{self.api_path}/models"

    def can_count(self, payload: Payload) -> bool:
        return payload.codec.api is Api.RESPONSES

    async def count_once(self, payload: Payload, headers: Headers) -> Tokenized:
        try:
            response = await self.send(
                "POST", f"{self.api_path}/responses/input_tokens", bytes(payload.body), headers
            )
        except GatewayError as error:
            # OpenAI's own 404s are about something that the request names, such as a previous response.
            if self.has_tokenizer and lacks_route(error):
                raise self.cannot("count the tokens of a response") from None
            raise
        answer = await response.read()
        try:
            count = msgspec.json.decode(answer, type=_InputTokens).input_tokens
        except MALFORMED as error:
            raise malformed_answer(error) from None
        return Tokenized(count=count, origin="provider", provider_answer=answer)
