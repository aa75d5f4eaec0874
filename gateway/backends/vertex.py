"""Google's Vertex AI: Gemini, or Claude in its own format."""

from gateway.backends.anthropic import CLAUDE_CODECS
from gateway.backends.base import Headers
from gateway.backends.betas import for_vertex, without_anthropic_headers
from gateway.backends.client import ApiProfile, path_segment
from gateway.backends.credentials import google_credentials
from gateway.backends.gemini import Gemini, gemini_method, read_gemini_count, with_version
from gateway.backends.http_backend import HttpBackend
from gateway.config.schema import VertexSettings
from gateway.core.tokens import Tokenized
from gateway.protocols.anthropic.counting import count_body, read_count
from gateway.protocols.embeddings import Embeddings
from gateway.protocols.gemini.embeddings import vertex_embedder
from gateway.protocols.gemini.translator import GeminiTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import CHAT_APIS, Api
from gateway.wire.http import HttpClient, HttpResponse
from gateway.wire.json_object import JsonObject

_CLAUDE_VERSION = "vertex-2023-10-16"
_COUNTED = ("contents", "systemInstruction", "tools", "generationConfig")


class _Vertex(HttpBackend):
    provider = "gcp.vertex_ai"
    publisher: str

    def __init__(self, name: str, settings: VertexSettings, http: HttpClient) -> None:
        url, read_error = f"https://{_host(settings.region)}", Gemini.profile.read_error
        self.profile = ApiProfile(url, read_error=read_error, credentials=google_credentials)
        super().__init__(name, settings, http)
        location = f"projects/{path_segment(settings.project)}/locations/{path_segment(settings.region)}"
        self._models_path = (
            f"{with_version(self.client.base_path, 'v1')}/{location}/publishers/{self.publisher}/models"
        )

    def can_count(self, payload: Payload) -> bool:
        return payload.request.api in CHAT_APIS

    def _model_path(self, model: str, method: str) -> str:
        # The "@" before a version is legal in a segment, and the SDKs send it as it is.
        return f"{self._models_path}/{path_segment(model).replace('%40', '@')}:{method}"


class GeminiOnVertex(_Vertex):
    publisher = "google"
    codecs = dict.fromkeys(CHAT_APIS, GeminiTranslator("vertex")) | {
        Api.EMBEDDINGS: Embeddings(vertex_embedder)
    }

    def path(self, payload: Payload) -> str:
        return self._model_path(payload.model, gemini_method(payload))

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        path = self._model_path(payload.model, "countTokens")
        return await read_gemini_count(await self.post(path, payload, headers, _gemini_count_body))


class ClaudeOnVertex(_Vertex):
    publisher = "anthropic"
    codecs = CLAUDE_CODECS

    def __init__(self, name: str, settings: VertexSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self._betas = self.client.headers.pop("anthropic-beta", "")

    def path(self, payload: Payload) -> str:
        return self._model_path(payload.model, "streamRawPredict" if payload.request.stream else "rawPredict")

    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        return await self.post(self.path(payload), payload, self._headers(headers), _claude_body)

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        path = self._model_path("count-tokens", "rawPredict")
        response = await self.post(path, payload, self._headers(headers), _claude_count_body)
        return read_count(payload, await response.read())

    def _headers(self, headers: Headers) -> Headers:
        sent = without_anthropic_headers(headers)
        if betas := for_vertex(headers, self._betas):
            sent["anthropic-beta"] = ",".join(betas)
        return sent


def _gemini_count_body(payload: Payload) -> JsonObject:
    return JsonObject({name: payload.body.raw(name) for name in _COUNTED if name in payload.body})


def _claude_body(payload: Payload) -> JsonObject:
    return payload.body.changed(_version_of(payload), without=["model"])


def _claude_count_body(payload: Payload) -> JsonObject:
    model = payload.model.removesuffix("@default").removesuffix("@latest")
    return count_body(payload).changed({"model": model, **_version_of(payload)})


def _version_of(payload: Payload) -> dict[str, str]:
    return {"anthropic_version": payload.body.get("anthropic_version") or _CLAUDE_VERSION}


def _host(region: str) -> str:
    if region == "global":
        return "aiplatform.googleapis.com"
    if region in ("us", "eu"):
        return f"aiplatform.{region}.rep.googleapis.com"
    return f"{region}-aiplatform.googleapis.com"
