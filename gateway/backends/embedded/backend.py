"""The adapter. It answers as an OpenAI server would, so that the rest of the gateway sees no difference."""

import asyncio

from gateway.backends.base import Backend, Headers, ModelInfo
from gateway.backends.embedded import model
from gateway.backends.embedded.engine import shared_engine
from gateway.backends.embedded.generation import Generation
from gateway.backends.embedded.request import read_request
from gateway.backends.openai_compatible import ENGINE_CODECS
from gateway.config.schema import BackendSettings
from gateway.core.extras import require_extra
from gateway.protocols.payload import Payload
from gateway.protocols.request import CHAT_APIS, Api
from gateway.tokenization.loading import load_tokenizer
from gateway.tokenization.styles import COMPATIBLE
from gateway.wire.http import HttpClient, HttpResponse, Timeouts

_MODEL = ModelInfo(model.NAME, model.CONTEXT_WINDOW)


class Embedded(Backend):
    provider = "embedded"
    codecs = {api: ENGINE_CODECS[api] for api in (*CHAT_APIS, Api.COMPLETIONS)}  # noqa: RUF012
    own_tokenizer = model.HUB_ID
    render_style = COMPATIBLE

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        require_extra("embedded", "ctranslate2", "safetensors")
        super().__init__(name, settings)
        self._timeouts = Timeouts(**settings.timeouts.model_dump())

    async def start(self) -> None:
        self._engine = await shared_engine()
        self._tokenizer = await asyncio.to_thread(load_tokenizer, model.HUB_ID, None, COMPATIBLE)

    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        is_chat = payload.codec.api is Api.CHAT
        request = await asyncio.to_thread(read_request, payload.body, is_chat, self._tokenizer)
        return Generation(self._engine, self._tokenizer, request, self._timeouts).response

    async def models(self) -> list[ModelInfo]:
        return [_MODEL]

    async def model(self, name: str) -> ModelInfo:
        return _MODEL
