"""Amazon Bedrock: any model through Converse, or Claude in its own format."""

import os
from abc import abstractmethod
from base64 import b64encode
from collections.abc import Awaitable
from functools import partial

import msgspec

from gateway.backends.base import Headers
from gateway.backends.betas import BetaFlags, without_anthropic_headers
from gateway.backends.client import ApiProfile, decode_answer, path_segment
from gateway.backends.credentials import aws_credentials
from gateway.backends.http_backend import HttpBackend
from gateway.config.schema import BedrockSettings
from gateway.core.errors import GatewayError, unsupported
from gateway.core.tokens import Tokenized
from gateway.protocols.answers import ReportedTokens
from gateway.protocols.anthropic.counting import count_body
from gateway.protocols.anthropic.thinking import MIN_BUDGET
from gateway.protocols.bedrock.embeddings import bedrock_embedder
from gateway.protocols.bedrock.errors import read_bedrock_error
from gateway.protocols.bedrock.invoke import InvokeRelay, InvokeTranslator
from gateway.protocols.bedrock.models import foundation_model
from gateway.protocols.bedrock.translator import ConverseTranslator, PlainCallTranslator
from gateway.protocols.embeddings import Embeddings
from gateway.protocols.payload import Payload
from gateway.protocols.request import CHAT_APIS, Api
from gateway.protocols.values import without_none
from gateway.wire.http import HttpClient, HttpResponse
from gateway.wire.json_object import JsonObject

_CLAUDE_VERSION = "bedrock-2023-05-31"
"""Every model accepts it. Only recent ones accept the version that a client's header may name."""
_DOMAINS = {
    "cn": "amazonaws.com.cn",
    "eusc": "amazonaws.eu",
    "us-iso": "c2s.ic.gov",
    "us-isob": "sc2s.sgov.gov",
    "us-isof": "csp.hci.ic.gov",
    "eu-isoe": "cloud.adc-e.uk",
}
"""By a region's prefix, for the partitions other than AWS's main one."""
_COUNTED = ("messages", "system", "toolConfig", "additionalModelRequestFields")


class _TokenCount(msgspec.Struct, rename="camel"):
    input_tokens: ReportedTokens


class _Bedrock(HttpBackend):
    provider = "aws.bedrock"

    def __init__(self, name: str, settings: BedrockSettings, http: HttpClient) -> None:
        found = (domain for prefix, domain in _DOMAINS.items() if settings.region.startswith(f"{prefix}-"))
        domain = next(found, "amazonaws.com")
        self.profile = ApiProfile(
            f"https://bedrock-runtime.{settings.region}.{domain}",
            default_key=os.environ.get("AWS_BEARER_TOKEN_BEDROCK", "").strip(),
            request_id_headers=("x-amzn-requestid",),
            read_error=_read_error,
            credentials=partial(aws_credentials, settings.region),
        )
        super().__init__(name, settings, http)

    def can_count(self, payload: Payload) -> bool:
        return payload.request.api in CHAT_APIS

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        path = self._model_path(foundation_model(payload.model), "count-tokens")
        try:
            response = await self._post_count(path, payload, headers)
        except GatewayError as error:
            if error.status == 400 and "support counting tokens" in error.message:
                message = f"Bedrock cannot count tokens for {payload.model[:200]!r}. Set `tokenizer`."
                raise unsupported(message) from None
            raise
        answer = decode_answer(await response.read(), _TokenCount)
        return Tokenized(count=answer.input_tokens, origin="provider")

    @abstractmethod
    async def _post_count(self, path: str, payload: Payload, headers: Headers) -> HttpResponse: ...

    def _model_path(self, model: str, action: str) -> str:
        return f"{self.client.base_path}/model/{path_segment(model)}/{action}"


class Converse(_Bedrock):
    codecs = dict.fromkeys(CHAT_APIS, ConverseTranslator()) | {Api.EMBEDDINGS: Embeddings(bedrock_embedder)}

    def path(self, payload: Payload) -> str:
        if isinstance(payload.codec, Embeddings):
            return self._model_path(payload.model, payload.codec.embedder_of(payload.model).action)
        streams = payload.request.stream and not isinstance(payload.codec, PlainCallTranslator)
        return self._model_path(payload.model, "converse-stream" if streams else "converse")

    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        return await super().generate(payload, without_anthropic_headers(headers))

    async def _post_count(self, path: str, payload: Payload, headers: Headers) -> HttpResponse:
        return await self.post(path, payload, without_anthropic_headers(headers), _converse_count_body)


class ClaudeOnBedrock(_Bedrock):
    codecs = dict.fromkeys(CHAT_APIS, InvokeTranslator()) | {Api.MESSAGES: InvokeRelay()}

    def __init__(self, name: str, settings: BedrockSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        configured = self.client.headers.pop("anthropic-beta", "")
        self._betas = BetaFlags(configured, partial(self._invoke, {}), self.repairer)

    def path(self, payload: Payload) -> str:
        action = "invoke-with-response-stream" if payload.request.stream else "invoke"
        return self._model_path(payload.model, action)

    async def generate(self, payload: Payload, headers: Headers) -> HttpResponse:
        return await self._betas.send(partial(self._invoke, headers), payload, headers)

    async def _invoke(self, headers: Headers, payload: Payload, betas: list[str]) -> HttpResponse:
        make_body = partial(_invoke_body, betas)
        return await self.post(self.path(payload), payload, without_anthropic_headers(headers), make_body)

    async def _post_count(self, path: str, payload: Payload, headers: Headers) -> HttpResponse:
        def send(payload: Payload, betas: list[str]) -> Awaitable[HttpResponse]:
            make_body = partial(_invoke_count_body, betas)
            return self.post(path, payload, without_anthropic_headers(headers), make_body)

        return await self._betas.send(send, payload, headers)


def _converse_count_body(payload: Payload) -> JsonObject:
    counted = {name: payload.body.raw(name) for name in _COUNTED if name in payload.body}
    return JsonObject({"input": {"converse": counted}})


def _invoke_count_body(betas: list[str], payload: Payload) -> JsonObject:
    body = count_body(payload).changed({"max_tokens": _min_max_tokens(payload.body)})
    encoded = b64encode(bytes(_invoke_body(betas, payload, body))).decode()
    return JsonObject({"input": {"invokeModel": {"body": encoded}}})


def _invoke_body(betas: list[str], payload: Payload, body: JsonObject | None = None) -> JsonObject:
    """Bedrock takes the model and streaming from the path, and the version and betas from the body."""
    stated = payload.body.get("anthropic_beta")
    in_body = [beta for beta in stated if isinstance(beta, str)] if isinstance(stated, list) else []
    version = payload.body.get("anthropic_version") or _CLAUDE_VERSION
    flags = list(dict.fromkeys(in_body + betas))
    added = without_none(anthropic_version=version, anthropic_beta=flags or None)
    return (body or payload.body).changed(added, without=("model", "stream"))


def _read_error(response: HttpResponse, body: bytes) -> GatewayError:
    return read_bedrock_error(response.status, response.headers.get("x-amzn-errortype", ""), body)


def _min_max_tokens(body: JsonObject) -> int:
    """Bedrock counts only a body that it could generate from, so the maximum must exceed the budget."""
    match body.get("thinking"):
        case {"budget_tokens": int(budget)}:
            return budget + 1
    return MIN_BUDGET
