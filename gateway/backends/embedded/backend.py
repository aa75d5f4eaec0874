"""The adapter. It answers as an OpenAI server would, so that the rest of the gateway sees no difference."""

import asyncio

from gateway.backends.base import Backend, Headers, ModelInfo
from gateway.backends.embedded import model
from gateway.backends.embedded.engine import shared_engine
from gateway.backends.embedded.generation import Generation
from gateway.backends.embedded.request import read_task
from gateway.config.schema import BackendSettings
from gateway.core.extras import require_extra
from gateway.protocols.openai.relay import OpenAIRelay
from gateway.protocols.openai.translator import OpenAIChatTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.tokenization.loading import load_tokenizer
from gateway.wire.http import HttpClient, HttpResponse

_MODEL = ModelInfo(model.NAME, model.CONTEXT_WINDOW)


class Embedded(Backend):
    provider = "embedded"
    default_url = "http://embedded.invalid"  # Never connected to.
    own_tokenizer = model.HUB_ID

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        require_extra("embedded", "ctranslate2", "safetensors")
        super().__init__(name, settings, http)
        translator = OpenAIChatTranslator()
        self.codecs = {
            Api.CHAT: OpenAIRelay(Api.CHAT),
            Api.COMPLETIONS: OpenAIRelay(Api.COMPLETIONS),
            Api.MESSAGES: translator,
            Api.RESPONSES: translator,
        }

    async def start(self) -> None:
        self._engine = await shared_engine()
        self._tokenizer = await asyncio.to_thread(load_tokenizer, model.HUB_ID)

    def path(self, payload: Payload) -> str:
        return "/v1/chat/completions" if payload.codec.api is Api.CHAT else "/v1/completions"

    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        is_chat = payload.codec.api is Api.CHAT
        task = await asyncio.to_thread(read_task, payload.body, is_chat, self._tokenizer)
        return Generation(self._engine, self._tokenizer, task, self.timeouts).response

    async def models(self) -> list[ModelInfo]:
        return [_MODEL]

    async def model(self, name: str) -> ModelInfo:
        return _MODEL

    async def probe(self) -> None:
        """It is up whenever the gateway is."""
