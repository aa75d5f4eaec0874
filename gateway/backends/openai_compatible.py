"""What all servers of OpenAI's API have in common, self-hosted or not."""

from collections.abc import Mapping, Sequence
from typing import Any

from msgspec import Struct

from gateway.backends.base import Headers, ModelInfo
from gateway.backends.client import path_segment
from gateway.backends.engine_metrics import MAX_METRICS, EngineLoad, read_load
from gateway.backends.http_backend import HttpBackend
from gateway.config.schema import BackendSettings, BodyEdits
from gateway.core.errors import GatewayError
from gateway.core.retry import is_missing_route
from gateway.protocols.codec import BackendCodec
from gateway.protocols.openai.media import MEDIA_CODECS
from gateway.protocols.openai.relay import OpenAIRelay
from gateway.protocols.openai.translator import WHEN_STOP_IS_REFUSED, OpenAIChatTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api, Request
from gateway.protocols.rerank import Rerank
from gateway.tokenization.styles import COMPATIBLE
from gateway.wire.http import HttpClient, HttpResponse

ENGINE_CODECS: dict[Api, BackendCodec] = {
    **{api: OpenAIRelay(api) for api in (Api.CHAT, Api.COMPLETIONS, Api.EMBEDDINGS)},
    # Engines serve these two as well, but with faults that their chat API does not have.
    **dict.fromkeys((Api.MESSAGES, Api.RESPONSES), OpenAIChatTranslator()),
    **MEDIA_CODECS,
    Api.RERANK: Rerank(),
}
ROUTES: Mapping[Api | None, str] = {
    Api.CHAT: "/chat/completions",
    Api.COMPLETIONS: "/completions",
    Api.EMBEDDINGS: "/embeddings",
    Api.RESPONSES: "/responses",
    Api.RERANK: "/rerank",
    Api.MODERATIONS: "/moderations",
    Api.SPEECH: "/audio/speech",
    Api.TRANSCRIPTIONS: "/audio/transcriptions",
    Api.TRANSLATIONS: "/audio/translations",
    Api.IMAGE_GENERATIONS: "/images/generations",
    Api.IMAGE_EDITS: "/images/edits",
}


class _Meta(Struct):
    n_ctx: Any = None


class _Model(Struct):
    id: str
    max_model_len: Any = None
    context_length: Any = None
    context_window: Any = None
    max_context_length: Any = None
    meta: _Meta | None = None
    parent: Any = None
    root: Any = None

    def window(self) -> int | None:
        stated = (self.max_model_len, self.meta and self.meta.n_ctx, self.context_length, self.context_window)
        return next(filter(None, map(positive, (*stated, self.max_context_length))), None)


class _Models(Struct):
    data: list[_Model]


_ModelList: Any = _Models | list[_Model]
"""Together answers with the bare list."""


class OpenAICompatible(HttpBackend):
    takes_cache_salt = True
    codecs = ENGINE_CODECS
    render_style = COMPATIBLE
    accepts_any_model_name = False
    """When it has only one model, it serves that under any name."""
    max_tokens_fields: Mapping[Api | None, Sequence[str]] = {
        Api.CHAT: ("max_completion_tokens", "max_tokens")
    }
    """The fields that it may read as the token maximum. All in a body get the value of the first."""

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.root = self.client.base_path.removesuffix("/v1")
        self.api_path = f"{self.root}/v1"
        self.health_path = f"{self.root}/health"
        self.repairer.rules = (WHEN_STOP_IS_REFUSED,)

    def route(self, route: str) -> str:
        """The full path of one of OpenAI's routes, such as `/models`."""
        return self.api_path + route

    def path(self, payload: Payload) -> str:
        return self.route(ROUTES[payload.codec.api])

    def encode(self, request: Request, model: str, edits: BodyEdits | None = None) -> Payload:
        payload = super().encode(request, model, edits)
        body = payload.body
        given = [name for name in self.max_tokens_fields.get(payload.codec.api, ()) if name in body]
        if len(given) > 1:
            maximum = next((value for value in map(body.get, given) if value is not None), None)
            if conflicting := [name for name in given if body.get(name) not in (None, maximum)]:
                return payload.with_body(body.changed(dict.fromkeys(conflicting, maximum)))
        return payload

    async def stored_response(self, method: str, id: str, headers: Headers) -> HttpResponse:
        route = f"/responses/{path_segment(id)}{'/cancel' if method == 'POST' else ''}"
        return await self.client.send(method, self.route(route), headers=headers)

    async def models(self) -> list[ModelInfo] | None:
        try:
            answer: _Models | list[_Model] = await self.client.call(self.route("/models"), _ModelList)
        except GatewayError as error:
            if is_missing_route(error):
                return None
            raise
        listed = answer if isinstance(answer, list) else answer.data
        roots = {model.id: model.root for model in listed if isinstance(model.root, str)}
        return [
            ModelInfo(
                model.id,
                model.window(),
                is_adapter=bool(model.parent),
                origin=roots.get(str(model.parent or model.id)),
            )
            for model in listed
        ]

    async def model(self, name: str) -> ModelInfo | None:
        models = await self.models() or []
        if self.accepts_any_model_name and len(models) == 1:
            return models[0]
        return next((model for model in models if model.id == name), None)

    async def load(self) -> EngineLoad:
        if self.metric_names is None:
            return await super().load()
        response = await self.client.send("GET", f"{self.root}/metrics")
        return read_load(await response.read(MAX_METRICS), self.metric_names)


def positive(value: Any) -> int | None:
    return value if type(value) is int and value > 0 else None
