"""OpenAI, and any other server of its API."""

import msgspec

from gateway.backends.base import Headers
from gateway.backends.client import ApiProfile, decode_answer
from gateway.backends.engine_tokenizer import SET_A_TOKENIZER
from gateway.backends.openai_compatible import ENGINE_CODECS, OpenAICompatible, is_missing_route
from gateway.backends.vllm import VllmTokenizer
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError, unsupported
from gateway.core.tokens import Tokenized
from gateway.protocols.openai.hosted import HOSTED_CODECS
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.protocols.responses.relay import ResponsesRelay
from gateway.tokenization.styles import UNPROVEN
from gateway.wire.http import HttpClient

_COMPATIBLE_CODECS = ENGINE_CODECS | {Api.RESPONSES: ResponsesRelay()}
OPENAI_CODECS = _COMPATIBLE_CODECS | HOSTED_CODECS


class _InputTokens(msgspec.Struct):
    input_tokens: int


class OpenAI(OpenAICompatible):
    provider = "openai"
    profile = ApiProfile("https://api.openai.com/v1")

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.api_path = self.client.base_path or "/v1"
        self.health_path = f"{self.api_path}/models"
        if f".{self.client.server.host}".endswith(".api.openai.com"):
            self.codecs, self.render_style = OPENAI_CODECS, UNPROVEN
        else:
            self.codecs = _COMPATIBLE_CODECS
            # vLLM always keeps special tokens, but servers that copy its routes drop them by default.
            self.tokenizer = VllmTokenizer(self, detokenize_options={"skip_special_tokens": False})

    def can_count(self, payload: Payload) -> bool:
        return payload.codec.api is Api.RESPONSES

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        try:
            response = await self.post(self.route("/responses/input_tokens"), payload, headers)
        except GatewayError as error:
            if not self._lacks_count_route(error):
                raise
            label = f"The backend {self.name!r} ({self.settings.type})"
            raise unsupported(f"{label} cannot count the tokens of a response. {SET_A_TOKENIZER}") from None
        answer = await response.read()
        count = decode_answer(answer, _InputTokens).input_tokens
        return Tokenized(count=count, origin="provider", provider_answer=answer)

    def _lacks_count_route(self, error: GatewayError) -> bool:
        """OpenAI's own 404s are about something that the request names, such as a previous response."""
        return self.codecs is not OPENAI_CODECS and is_missing_route(error)
