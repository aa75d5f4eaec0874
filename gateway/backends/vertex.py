"""Google's Vertex AI: Gemini, or Claude in its own format."""

import re
from collections.abc import Awaitable
from functools import partial

from gateway.backends.anthropic import CLAUDE_CODECS
from gateway.backends.base import Headers
from gateway.backends.betas import BetaFlags, without_anthropic_headers
from gateway.backends.client import ApiProfile, path_segment
from gateway.backends.credentials import google_credentials
from gateway.backends.gemini import Gemini, gemini_method, read_gemini_count, with_version
from gateway.backends.http_backend import HttpBackend, read_count
from gateway.config.schema import BodyEdits, VertexSettings
from gateway.core.errors import unsupported
from gateway.core.tokens import Tokenized
from gateway.protocols.anthropic.counting import count_body
from gateway.protocols.embeddings import Embeddings
from gateway.protocols.gemini.embeddings import vertex_embedder
from gateway.protocols.gemini.translator import GeminiTranslator
from gateway.protocols.payload import Payload
from gateway.protocols.request import CHAT_APIS, Api, Request
from gateway.wire.http import HttpClient, HttpResponse
from gateway.wire.json_object import JsonObject

_GEMINI_CODECS = dict.fromkeys(CHAT_APIS, GeminiTranslator("vertex"))
_CLAUDE_VERSION = "vertex-2023-10-16"
_COUNTED = ("contents", "systemInstruction", "tools", "generationConfig")
_ID = r"\w[\w.@-]*"
_RESOURCE = re.compile(
    rf"(projects/(?P<project>{_ID})/locations/{_ID}/)?((endpoints|models)/{_ID}|publishers/{_ID}/models/{_ID})",
    re.ASCII,
)
"""A model's full name, as Google's SDK takes it. A tuned model is served by an endpoint."""


class _Vertex(HttpBackend):
    provider = "gcp.vertex_ai"
    publisher: str

    def __init__(self, name: str, settings: VertexSettings, http: HttpClient) -> None:
        url, read_error = f"https://{_host(settings.region)}", Gemini.profile.read_error
        if settings.google_api_key:
            key = settings.google_api_key.get_secret_value()
            self.profile = ApiProfile(url, "x-goog-api-key", key, read_error=read_error)
        else:
            self.profile = ApiProfile(url, read_error=read_error, credentials=google_credentials)
        super().__init__(name, settings, http)
        self._project = settings.project
        self._root = self._location = with_version(self.client.base_path, "v1")
        if settings.project:
            project, region = path_segment(settings.project), path_segment(settings.region)
            self._location += f"/projects/{project}/locations/{region}"

    def encode(self, request: Request, model: str, edits: BodyEdits | None = None) -> Payload:
        resource = _RESOURCE.fullmatch(model)
        is_other_project = resource and resource["project"] not in (None, self._project)
        if is_other_project and model in str(request.body.get("model")):
            raise unsupported("Only a target's `model` setting can name a model of another project.", "model")
        return super().encode(request, model, edits)

    def can_count(self, payload: Payload) -> bool:
        return payload.request.api in CHAT_APIS

    def _model_path(self, model: str, method: str) -> str:
        if resource := _RESOURCE.fullmatch(model):
            return f"{self._root if resource['project'] else self._location}/{model}:{method}"
        # The "@" before a version is legal in a segment, and the SDKs send it as it is.
        name = path_segment(model).replace("%40", "@")
        return f"{self._location}/publishers/{self.publisher}/models/{name}:{method}"


class GeminiOnVertex(_Vertex):
    publisher = "google"
    codecs = _GEMINI_CODECS | {Api.EMBEDDINGS: Embeddings(vertex_embedder)}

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
        configured = self.client.headers.pop("anthropic-beta", "")
        self._betas = BetaFlags(configured, partial(self._predict, {}), self.repairer)

    def path(self, payload: Payload) -> str:
        return self._model_path(payload.model, "streamRawPredict" if payload.request.stream else "rawPredict")

    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        return await self._betas.send(partial(self._predict, headers), payload, headers)

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        def send(payload: Payload, betas: list[str]) -> Awaitable[HttpResponse]:
            path = self._model_path("count-tokens", "rawPredict")
            return self.post(path, payload, _with_betas(headers, betas), _claude_count_body)

        return await read_count(payload, await self._betas.send(send, payload, headers))

    async def _predict(self, headers: Headers, payload: Payload, betas: list[str]) -> HttpResponse:
        return await self.post(self.path(payload), payload, _with_betas(headers, betas), _claude_body)


def _with_betas(headers: Headers, betas: list[str]) -> Headers:
    return without_anthropic_headers(headers) | ({"anthropic-beta": ",".join(betas)} if betas else {})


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
