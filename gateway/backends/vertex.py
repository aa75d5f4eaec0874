"""Google's Vertex AI: Gemini, or Claude in its own format."""

from gateway.backends.base import Backend, Headers, path_segment
from gateway.backends.betas import for_vertex, without_anthropic_headers
from gateway.backends.credentials import CloudBackend, google_credentials
from gateway.backends.gemini import TokenCount, gemini_method, with_version
from gateway.config.schema import VertexSettings
from gateway.core.errors import GatewayError
from gateway.core.tokens import Tokenized
from gateway.protocols.anthropic.counting import count_body, read_count
from gateway.protocols.anthropic.relay import MessagesRelay
from gateway.protocols.anthropic.translator import AnthropicTranslator
from gateway.protocols.embeddings import Embeddings
from gateway.protocols.gemini.embeddings import vertex_embedder
from gateway.protocols.gemini.errors import read_google_error
from gateway.protocols.gemini.translator import GeminiTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import CHAT_APIS, Api
from gateway.wire.http import HttpClient, HttpResponse
from gateway.wire.json_object import JsonObject

_CLAUDE_VERSION = "vertex-2023-10-16"
_COUNTED = ("contents", "systemInstruction", "tools", "generationConfig")


def create(name: str, settings: VertexSettings, http: HttpClient) -> Backend:
    return (ClaudeOnVertex if settings.api == "anthropic" else GeminiOnVertex)(name, settings, http)


class _Vertex(CloudBackend):
    provider = "gcp.vertex_ai"
    publisher: str

    def __init__(self, name: str, settings: VertexSettings, http: HttpClient) -> None:
        self.default_url = f"https://{_host(settings.region)}"
        super().__init__(name, settings, http)
        self.use_credentials(google_credentials)
        location = f"projects/{path_segment(settings.project)}/locations/{path_segment(settings.region)}"
        self._models_path = (
            f"{with_version(self.base_path, 'v1')}/{location}/publishers/{self.publisher}/models"
        )

    def read_error(self, response: HttpResponse, body: bytes) -> GatewayError:
        return read_google_error(response.status, body)

    def can_count(self, payload: Payload) -> bool:
        return payload.request.api in CHAT_APIS

    def _model_path(self, model: str, method: str) -> str:
        # The "@" before a version is legal in a segment, and the SDKs send it as it is.
        return f"{self._models_path}/{path_segment(model).replace('%40', '@')}:{method}"


class GeminiOnVertex(_Vertex):
    publisher = "google"

    def __init__(self, name: str, settings: VertexSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.codecs = {
            **dict.fromkeys(CHAT_APIS, GeminiTranslator("vertex")),
            Api.EMBEDDINGS: Embeddings(vertex_embedder),
        }

    def path(self, payload: Payload) -> str:
        return self._model_path(payload.model, gemini_method(payload))

    async def count_once(self, payload: Payload, headers: Headers) -> Tokenized:
        counted = {name: payload.body.raw(name) for name in _COUNTED if name in payload.body}
        path = self._model_path(payload.model, "countTokens")
        answer = await self.call("POST", path, counted, into=TokenCount, headers=headers)
        return Tokenized(count=answer.total_tokens, origin="provider")


class ClaudeOnVertex(_Vertex):
    publisher = "anthropic"

    def __init__(self, name: str, settings: VertexSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.codecs = {**dict.fromkeys(CHAT_APIS, AnthropicTranslator()), Api.MESSAGES: MessagesRelay()}
        self._betas = self.headers.pop("anthropic-beta", "")

    def path(self, payload: Payload) -> str:
        return self._model_path(payload.model, "streamRawPredict" if payload.request.stream else "rawPredict")

    async def generate_once(self, payload: Payload, headers: Headers) -> HttpResponse:
        body = payload.body.changed(_version_of(payload), without=["model"])
        return await self._post(self.path(payload), body, headers)

    async def count_once(self, payload: Payload, headers: Headers) -> Tokenized:
        model = payload.model.removesuffix("@default").removesuffix("@latest")
        body = count_body(payload).changed({"model": model, **_version_of(payload)})
        response = await self._post(self._model_path("count-tokens", "rawPredict"), body, headers)
        return read_count(payload, await response.read())

    async def _post(self, path: str, body: JsonObject, headers: Headers) -> HttpResponse:
        sent = without_anthropic_headers(headers)
        if betas := for_vertex(headers, self._betas):
            sent["anthropic-beta"] = ",".join(betas)
        return await self.send("POST", path, bytes(body), sent)


def _version_of(payload: Payload) -> dict[str, str]:
    return {"anthropic_version": payload.body.get("anthropic_version") or _CLAUDE_VERSION}


def _host(region: str) -> str:
    if region == "global":
        return "aiplatform.googleapis.com"
    if region in ("us", "eu"):
        return f"aiplatform.{region}.rep.googleapis.com"
    return f"{region}-aiplatform.googleapis.com"
