"""The Gemini API of Google AI Studio."""

from urllib.parse import quote

from msgspec import Struct

from gateway.backends.base import Headers, ModelInfo
from gateway.backends.client import ApiProfile, decode_answer, path_segment
from gateway.backends.http_backend import HttpBackend
from gateway.config.schema import BackendSettings
from gateway.core.errors import GatewayError
from gateway.core.tokens import Tokenized
from gateway.protocols.answers import ReportedTokens
from gateway.protocols.embeddings import Embeddings
from gateway.protocols.gemini.embeddings import studio_embedder
from gateway.protocols.gemini.errors import read_google_error
from gateway.protocols.gemini.translator import GeminiTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import CHAT_APIS, Api
from gateway.wire.http import HttpClient, HttpResponse
from gateway.wire.json_object import JsonObject

_CHAT_CODECS = dict.fromkeys(CHAT_APIS, GeminiTranslator("gemini"))
_MAX_PAGES = 10


class _TokenCount(Struct, rename="camel"):
    total_tokens: ReportedTokens


class _Model(Struct, rename="camel"):
    name: str
    input_token_limit: int | None = None

    def info(self) -> ModelInfo:
        return ModelInfo(self.name.removeprefix("models/"), self.input_token_limit)


class _Page(Struct, rename="camel"):
    models: list[_Model] = []
    next_page_token: str | None = None


class Gemini(HttpBackend):
    provider = "gcp.gemini"
    profile = ApiProfile(
        "https://generativelanguage.googleapis.com",
        key_header="x-goog-api-key",
        read_error=lambda response, body: read_google_error(response.status, body),
    )
    codecs = _CHAT_CODECS | {Api.EMBEDDINGS: Embeddings(studio_embedder)}

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self._models_path = f"{with_version(self.client.base_path, 'v1beta')}/models"

    def path(self, payload: Payload) -> str:
        return f"{self._model_path(payload.model)}:{gemini_method(payload)}"

    def can_count(self, payload: Payload) -> bool:
        return payload.request.api in CHAT_APIS

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        path = f"{self._model_path(payload.model)}:countTokens"
        return await read_gemini_count(await self.post(path, payload, headers, _count_body))

    async def models(self) -> list[ModelInfo]:
        models: list[ModelInfo] = []
        query = ""
        for _ in range(_MAX_PAGES):
            page = await self.client.call(f"{self._models_path}?pageSize=1000{query}", _Page)
            models += (model.info() for model in page.models)
            if not page.next_page_token:
                break
            query = f"&pageToken={quote(page.next_page_token, safe='')}"
        return models

    async def model(self, name: str) -> ModelInfo | None:
        try:
            return (await self.client.call(self._model_path(name), _Model)).info()
        except GatewayError as error:
            if error.status == 404:
                return None
            raise

    def _model_path(self, model: str) -> str:
        return f"{self._models_path}/{path_segment(model.removeprefix('models/'))}"


def _count_body(payload: Payload) -> JsonObject:
    request = {**payload.body.to_dict(), "model": "models/" + payload.model.removeprefix("models/")}
    return JsonObject({"generateContentRequest": request})


async def read_gemini_count(response: HttpResponse) -> Tokenized:
    return Tokenized(count=decode_answer(await response.read(), _TokenCount).total_tokens, origin="provider")


def gemini_method(payload: Payload) -> str:
    if isinstance(payload.codec, Embeddings):
        return payload.codec.embedder_of(payload.model).action
    return "streamGenerateContent?alt=sse" if payload.request.stream else "generateContent"


def with_version(path: str, default: str) -> str:
    return path if path.endswith(("/v1", "/v1alpha", "/v1beta", "/v1beta1")) else f"{path}/{default}"
