"""OpenAI, and any other server of its API. A model may be served as chat completions, Responses or both."""

import re
from collections.abc import Mapping, Sequence
from functools import partial

import msgspec

from gateway.backends.base import Headers, edited_payload
from gateway.backends.client import ApiProfile, decode_answer
from gateway.backends.engine_tokenizer import SET_A_TOKENIZER
from gateway.backends.openai_compatible import ENGINE_CODECS, OpenAICompatible
from gateway.backends.vllm import VllmTokenizer
from gateway.config.schema import OpenAISettings
from gateway.config.vendors import ApiName
from gateway.core.errors import GatewayError, unsupported
from gateway.core.retry import is_missing_route
from gateway.core.tokens import Tokenized
from gateway.core.wordings import any_of
from gateway.protocols.codec import BackendCodec
from gateway.protocols.errors import MAX_MESSAGE
from gateway.protocols.openai.hosted import HOSTED_CODECS
from gateway.protocols.payload import Payload
from gateway.protocols.repairs import Repair, without
from gateway.protocols.request import Api, Request
from gateway.protocols.responses.relay import ResponsesRelay
from gateway.protocols.responses.translator import ResponsesTranslator
from gateway.tokenization.styles import UNPROVEN
from gateway.wire.http import HttpClient
from gateway.wire.json_object import JsonObject

_HOSTED_CODECS = ENGINE_CODECS | HOSTED_CODECS
_RESPONSES_CODECS: dict[Api, BackendCodec] = {
    Api.RESPONSES: ResponsesRelay(),
    **{api: ResponsesTranslator(api) for api in (Api.CHAT, Api.MESSAGES)},
}
_NOT_COUNTED = (
    *(
        "stream",
        "stream_options",
        "max_output_tokens",
        "temperature",
        "top_p",
        "store",
        "include",
        "background",
    ),
    *("user", "metadata", "safety_identifier", "prompt_cache_key", "service_tier"),
)

_RESPONSES = r"(/responses|Responses (API|endpoint))"
_NO_OPERATION = r"operation (is unsupported|does not work)|unsupported_api_for_model"
_NEEDS_RESPONSES = any_of(
    rf"(only|use|instead).{{0,40}}{_RESPONSES}",
    r"not a chat model|not (support|accessible).{0,30}chat.completions",
    _NO_OPERATION,
)
_NEEDS_CHAT = any_of(
    rf"(not support|n't support|unsupported).{{0,30}}{_RESPONSES}|{_RESPONSES} is (not|enabled only)",
    r"only .{0,30}chat.completions",
    _NO_OPERATION,
)
_NO_ROUTE = any_of(r"^(404 )?(page )?not found\.?$|(unknown request|invalid) URL|Cannot POST|no message")
_API_WORDS = re.compile(
    rb"responses|completions|operation|chat model|unsupported_api|\\u00[2-7]", re.IGNORECASE
)
"""A request needs one of these, or an escape that hides it, for its quoted text to read like the above."""
_PROBES: dict[Api | None, dict[str, object]] = {
    Api.CHAT: {"messages": [{"role": "user", "content": "Hi"}], "max_completion_tokens": 16},
    Api.RESPONSES: {"input": "Hi", "max_output_tokens": 16, "store": False},
}
_TOOLS_NEED_RESPONSES = "Function tools with reasoning_effort are not supported"


class _InputTokens(msgspec.Struct):
    input_tokens: int


class OpenAI(OpenAICompatible):
    provider = "openai"
    profile = ApiProfile("https://api.openai.com/v1")
    apis: Sequence[ApiName] = ("chat", "responses")
    is_hosted = False
    """It is OpenAI's own service, or Azure's."""

    def __init__(self, name: str, settings: OpenAISettings, http: HttpClient) -> None:
        super().__init__(name, settings, http)
        self.api_path = self.client.base_path or "/v1"
        self.health_path = f"{self.api_path}/models"
        self.is_hosted |= f".{self.client.server.host}".endswith(".api.openai.com")
        if self.is_hosted:
            self.render_style = UNPROVEN
        else:
            # vLLM always keeps special tokens, but servers that copy its routes drop them by default.
            self.tokenizer = VllmTokenizer(self, detokenize_options={"skip_special_tokens": False})
        self._chat_codecs = _HOSTED_CODECS if self.is_hosted else ENGINE_CODECS
        apis = settings.apis or self.apis
        self.codecs = self._chat_codecs | {
            api: codec
            for api, codec in _RESPONSES_CODECS.items()
            if "responses" in apis and (api is Api.RESPONSES or "chat" not in apis)
        }
        if settings.apis is None or len(set(apis)) > 1:
            self.repairer.rules = (self._when_api_is_refused, *self.repairer.rules)

    def can_count(self, payload: Payload) -> bool:
        return payload.codec.api is Api.RESPONSES

    async def count(self, payload: Payload, headers: Headers) -> Tokenized:
        try:
            response = await self.post(self.route("/responses/input_tokens"), payload, headers, _count_body)
        except GatewayError as error:
            if not is_missing_route(error):
                raise
            label = f"The backend {self.name!r} ({self.settings.type})"
            raise unsupported(f"{label} cannot count the tokens of a response. {SET_A_TOKENIZER}") from None
        answer = await response.read()
        count, is_relayed = (
            decode_answer(answer, _InputTokens).input_tokens,
            payload.request.api is Api.RESPONSES,
        )
        return Tokenized(count=count, origin="provider", provider_answer=answer if is_relayed else None)

    def _when_api_is_refused(self, error: GatewayError, payload: Payload) -> list[Repair]:
        text, api = f"{error.message[:MAX_MESSAGE]} {error.code}", payload.codec.api
        if api is Api.CHAT and _TOOLS_NEED_RESPONSES in text:
            is_learned = _TOOLS_NEED_RESPONSES.encode() not in bytes(payload.body)
            return [Repair("responses_api_for_tools", _as_responses_if_it_reasons_with_tools, is_learned)]
        has_no_route = is_missing_route(error) and bool(_NO_ROUTE.search(text.removesuffix(f" {error.code}")))
        if api is Api.RESPONSES and (is_missing_route(error) or _NEEDS_CHAT.search(text)):
            name, codecs, is_clear = "chat_api", self._chat_codecs, has_no_route or _NEEDS_CHAT.search(text)
        elif api is Api.CHAT and (has_no_route or _NEEDS_RESPONSES.search(text)):
            name, codecs, is_clear = "responses_api", _RESPONSES_CODECS, True
        else:
            return []
        probe = None
        if not is_clear or _API_WORDS.search(bytes(payload.body)):
            body = JsonObject({"model": payload.model, **_PROBES[api]})
            probe = Payload(Request(api, body), payload.codec, payload.model, body)
        return [Repair(name, partial(_encoded_by, codecs), probe=probe)]


def _encoded_by(codecs: Mapping[Api, BackendCodec], payload: Payload) -> Payload:
    """The same request in the other API. It keeps its maximum, which the gateway may have lowered."""
    other = edited_payload(codecs[payload.request.api], payload.request, payload.model, payload.edits)
    is_lowered = payload.max_tokens is not None and payload.max_tokens < payload.request.maximum()
    return other.with_max_tokens(payload.max_tokens or 0) if is_lowered else other


def _as_responses_if_it_reasons_with_tools(payload: Payload) -> Payload:
    if "tools" not in payload.body or payload.body.get("reasoning_effort") == "none":
        return payload
    try:
        return _encoded_by(_RESPONSES_CODECS, payload)
    except GatewayError:
        return payload  # It cannot be translated, so the backend has the last word.


def _count_body(payload: Payload) -> JsonObject:
    return without(payload.body, *_NOT_COUNTED)
