"""Amazon Bedrock: any model through Converse, or Claude in its own format."""

from base64 import b64encode
from functools import partial
from typing import Any

import msgspec

from gateway.backends.base import Backend, Headers, path_segment
from gateway.backends.betas import for_bedrock, without_anthropic_headers
from gateway.backends.credentials import CloudBackend, aws_credentials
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
from gateway.protocols.bedrock.translator import ConverseTranslator
from gateway.protocols.embeddings import Embeddings
from gateway.protocols.payload import Payload
from gateway.protocols.request import CHAT_APIS, Api
from gateway.protocols.values import without_none
from gateway.wire.http import HttpClient, HttpResponse
from gateway.wire.json_object import JsonObject

_CLAUDE_VERSION = "bedrock-2023-05-31"
"""Every model takes it, while only recent ones take the version that a client's header may name."""
_COUNTED = ("messages", "system", "toolConfig", "additionalModelRequestFields")


class _TokenCount(msgspec.Struct, rename="camel"):
    input_tokens: ReportedTokens


def create(name: str, settings: BedrockSettings, http: HttpClient) -> Backend:
    return (ClaudeOnBedrock if settings.api == "anthropic" else Converse)(name, settings, http)


class _Bedrock(CloudBackend):
    provider = "aws.bedrock"
    request_id_headers = ("x-amzn-requestid",)

    def __init__(self, name: str, settings: BedrockSettings, http: HttpClient) -> None:
        domain = "amazonaws.com.cn" if settings.region.startswith("cn-") else "amazonaws.com"
        self.default_url = f"https://bedrock-runtime.{settings.region}.{domain}"
        super().__init__(name, settings, http)
        self.use_credentials(partial(aws_credentials, settings.region))

    async def send(
        self, method: str, path: str, body: bytes = b"", headers: Headers | None = None
    ) -> HttpResponse:
        return await super().send(method, path, body, without_anthropic_headers(headers or {}))

    def read_error(self, response: HttpResponse, body: bytes) -> GatewayError:
        return read_bedrock_error(response.status, response.headers.get("x-amzn-errortype", ""), body)

    def can_count(self, payload: Payload) -> bool:
        return payload.request.api in CHAT_APIS

    def _model_path(self, model: str, action: str) -> str:
        return f"{self.base_path}/model/{path_segment(model)}/{action}"

    async def _count(self, model: str, input: dict[str, Any], headers: Headers) -> Tokenized:
        path = self._model_path(foundation_model(model), "count-tokens")
        try:
            answer = await self.call("POST", path, {"input": input}, into=_TokenCount, headers=headers)
        except GatewayError as error:
            if error.status == 400 and "support counting tokens" in error.message:
                raise unsupported(
                    f"Bedrock cannot count tokens for {model[:200]!r}. Set `tokenizer`."
                ) from None
            raise
        return Tokenized(count=answer.input_tokens, origin="provider")


class Converse(_Bedrock):
    def __init__(self, name: str, settings: BedrockSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.codecs = {
            **dict.fromkeys(CHAT_APIS, ConverseTranslator()),
            Api.EMBEDDINGS: Embeddings(bedrock_embedder),
        }

    def path(self, payload: Payload) -> str:
        if isinstance(payload.codec, Embeddings):
            return self._model_path(payload.model, payload.codec.embedder_of(payload.model).action)
        return self._model_path(payload.model, "converse-stream" if payload.request.stream else "converse")

    async def count_once(self, payload: Payload, headers: Headers) -> Tokenized:
        counted = {name: payload.body.raw(name) for name in _COUNTED if name in payload.body}
        return await self._count(payload.model, {"converse": counted}, headers)


class ClaudeOnBedrock(_Bedrock):
    def __init__(self, name: str, settings: BedrockSettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.codecs = {**dict.fromkeys(CHAT_APIS, InvokeTranslator()), Api.MESSAGES: InvokeRelay()}
        self._betas = self.headers.pop("anthropic-beta", "")

    def path(self, payload: Payload) -> str:
        return self._model_path(
            payload.model, "invoke-with-response-stream" if payload.request.stream else "invoke"
        )

    async def generate_once(self, payload: Payload, headers: Headers) -> HttpResponse:
        body = self._invoke_body(payload.body, payload, headers)
        return await self.send("POST", self.path(payload), bytes(body), headers)

    async def count_once(self, payload: Payload, headers: Headers) -> Tokenized:
        body = count_body(payload).changed({"max_tokens": _room_for_thinking(payload.body)})
        encoded = b64encode(bytes(self._invoke_body(body, payload, headers))).decode()
        return await self._count(payload.model, {"invokeModel": {"body": encoded}}, headers)

    def _invoke_body(self, body: JsonObject, payload: Payload, headers: Headers) -> JsonObject:
        """The path says the model and whether to stream, and the body what headers say elsewhere."""
        stated = payload.body.get("anthropic_beta")
        betas = [beta for beta in stated if isinstance(beta, str)] if isinstance(stated, list) else []
        betas = list(dict.fromkeys(betas + for_bedrock(headers, self._betas)))
        version = payload.body.get("anthropic_version") or _CLAUDE_VERSION
        added = without_none(anthropic_version=version, anthropic_beta=betas or None)
        return body.changed(added, without=("model", "stream"))


def _room_for_thinking(body: JsonObject) -> int:
    """Bedrock counts only a body that it could generate from."""
    match body.get("thinking"):
        case {"budget_tokens": int(budget)}:
            return budget + 1
    return MIN_BUDGET
