"""The Gemini API of Google AI Studio."""

from urllib.parse import quote

from msgspec import Struct

from gateway.backends.base import Headers, ModelInfo, path_segment
from gateway.backends.provider import ProviderBackend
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

_MAX_PAGES = 10


class TokenCount(Struct, rename="camel"):
    total_tokens: ReportedTokens


class _Model(Struct, rename="camel"):
    name: str
    input_token_limit: int | None = None

    def info(self) -> ModelInfo:
        return ModelInfo(self.name.removeprefix("models/"), self.input_token_limit)


class _Page(Struct, rename="camel"):
    models: list[_Model] = []
    next_page_token: str | None = None


class Gemini(ProviderBackend):
    provider = "gcp.gemini"
    default_url = "https://generativelanguage.googleapis.com"

    def __init__(self, name: str, settings: BackendSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.codecs = {
            **dict.fromkeys(CHAT_APIS, GeminiTranslator("gemini")),
            Api.EMBEDDINGS: Embeddings(studio_embedder),
        }
        self._models_path = f"{with_version(self.base_path, 'v1beta')}/models"

    def key_headers(self) -> dict[str, str]:
        return {"x-goog-api-key": self.api_key} if self.api_key else {}

    def path(self, payload: Payload) -> str:
        return f"{self._model_path(payload.model)}:{gemini_method(payload)}"

    def read_error(self, response: HttpResponse, body: bytes) -> GatewayError:
        return read_google_error(response.status, body)

    def can_count(self, payload: Payload) -> bool:
        return payload.request.api in CHAT_APIS

    async def count_once(self, payload: Payload, headers: Headers) -> Tokenized:
        request = {**payload.body.to_dict(), "model": "models/" + payload.model.removeprefix("models/")}
        path, body = f"{self._model_path(payload.model)}:countTokens", {"generateContentRequest": request}
        answer = await self.call("POST", path, body, into=TokenCount, headers=headers)
        return Tokenized(count=answer.total_tokens, origin="provider")

    async def models(self) -> list[ModelInfo]:
        models: list[ModelInfo] = []
        query = ""
        for _ in range(_MAX_PAGES):
            page = await self.call("GET", f"{self._models_path}?pageSize=1000{query}", into=_Page)
            models += (model.info() for model in page.models)
            if not page.next_page_token:
                break
            query = f"&pageToken={quote(page.next_page_token, safe='')}"
        return models

    async def model(self, name: str) -> ModelInfo | None:
        try:
            return (await self.call("GET", self._model_path(name), into=_Model)).info()
        except GatewayError as error:
            if error.status == 404:
                return None
            raise

    def _model_path(self, model: str) -> str:
        return f"{self._models_path}/{path_segment(model.removeprefix('models/'))}"


def gemini_method(payload: Payload) -> str:
    if isinstance(payload.codec, Embeddings):
        return payload.codec.embedder_of(payload.model).action
    return "streamGenerateContent?alt=sse" if payload.request.stream else "generateContent"


def with_version(path: str, usual: str) -> str:
    return path if path.endswith(("/v1", "/v1alpha", "/v1beta", "/v1beta1")) else f"{path}/{usual}"
