"""OpenAI, and any other server of its API. A model may be served as chat completions, Responses or both."""

from collections.abc import Sequence
from functools import partial

from gateway.backends.api_fallback import RESPONSES_CODECS, when_api_is_refused
from gateway.backends.base import Headers
from gateway.backends.client import ApiProfile
from gateway.backends.engine_tokenizer import SET_A_TOKENIZER
from gateway.backends.http_backend import read_count
from gateway.backends.openai_compatible import ENGINE_CODECS, OpenAICompatible
from gateway.backends.vllm import VllmTokenizer
from gateway.config.schema import OpenAISettings
from gateway.config.vendors import ApiName
from gateway.core.errors import GatewayError, unsupported
from gateway.core.retry import is_missing_route
from gateway.core.tokens import Tokenized
from gateway.protocols.openai.hosted import HOSTED_CODECS
from gateway.protocols.openai.repairs import BOOKKEEPING
from gateway.protocols.payload import Payload
from gateway.protocols.repairs import without
from gateway.protocols.request import Api
from gateway.tokenization.styles import UNPROVEN
from gateway.wire.http import HttpClient
from gateway.wire.json_object import JsonObject

_HOSTED_CODECS = ENGINE_CODECS | HOSTED_CODECS
_DELIVERY = ("stream", "stream_options", "include", "background", "service_tier")
_NOT_COUNTED = (*_DELIVERY, *BOOKKEEPING, "max_output_tokens", "temperature", "top_p")


class OpenAI(OpenAICompatible):
    provider = "openai"
    profile = ApiProfile("https://api.openai.com/v1")
    apis: Sequence[ApiName] = ("chat", "responses")
    is_hosted = False
    """It is OpenAI's own service, or Azure's."""

    def __init__(self, name: str, settings: OpenAISettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.api_path = self.client.base_path or "/v1"
        self.health_path = f"{self.api_path}/models"
        self.is_hosted |= f".{self.client.server.host}".endswith(".api.openai.com")
        if self.is_hosted:
            self.render_style = UNPROVEN
        else:
            # vLLM always keeps special tokens, but servers that copy its routes drop them by default.
            self.tokenizer = VllmTokenizer(self, detokenize_options={"skip_special_tokens": False})
        chat_codecs = _HOSTED_CODECS if self.is_hosted else ENGINE_CODECS
        apis = settings.apis or self.apis
        self.codecs = chat_codecs | {
            api: codec
            for api, codec in RESPONSES_CODECS.items()
            if "responses" in apis and (api is Api.RESPONSES or "chat" not in apis)
        }
        if settings.apis is None or len(set(apis)) > 1:
            self.repairer.rules = (partial(when_api_is_refused, chat_codecs), *self.repairer.rules)

    def can_count(self, payload: Payload) -> bool:
        return payload.codec.api is Api.RESPONSES

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        try:
            response = await self.post(self.route("/responses/input_tokens"), payload, headers, _count_body)
        except GatewayError as error:
            if not is_missing_route(error):
                raise
            label = f"The backend {self.name!r} ({self.settings.type})"
            raise unsupported(f"{label} cannot count the tokens of a response. {SET_A_TOKENIZER}") from None
        return await read_count(payload, response)


def _count_body(payload: Payload) -> JsonObject:
    return without(payload.body, *_NOT_COUNTED)
