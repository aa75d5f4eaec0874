"""Switches between chat completions and Responses when a server or a model has only one of them."""

import re
from collections.abc import Mapping
from functools import partial

from gateway.backends.base import edited_payload
from gateway.core.errors import GatewayError
from gateway.core.retry import is_missing_route
from gateway.core.wordings import any_of
from gateway.protocols.codec import BackendCodec
from gateway.protocols.errors import MAX_MESSAGE
from gateway.protocols.openai.repairs import TOOLS_NEED_RESPONSES
from gateway.protocols.payload import Payload
from gateway.protocols.repairs import Repair
from gateway.protocols.request import Api, Request
from gateway.protocols.responses.relay import ResponsesRelay
from gateway.protocols.responses.translator import ResponsesTranslator
from gateway.wire.json_object import JsonObject

RESPONSES_CODECS: dict[Api, BackendCodec] = {
    Api.RESPONSES: ResponsesRelay(),
    **{api: ResponsesTranslator(api) for api in (Api.CHAT, Api.MESSAGES)},
}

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
"""An error may quote the request. Without these words, or an escape, a quote cannot match the above."""
_PROBES: dict[Api | None, dict[str, object]] = {
    Api.CHAT: {"messages": [{"role": "user", "content": "Hi"}], "max_completion_tokens": 16},
    Api.RESPONSES: {"input": "Hi", "max_output_tokens": 16, "store": False},
}


def when_api_is_refused(
    chat_codecs: Mapping[Api, BackendCodec], error: GatewayError, payload: Payload
) -> list[Repair]:
    message, api = error.message[:MAX_MESSAGE], payload.codec.api
    text = f"{message} {error.code}"
    if api is Api.CHAT and TOOLS_NEED_RESPONSES in text:
        is_learned = TOOLS_NEED_RESPONSES.encode() not in bytes(payload.body)
        return [Repair("responses_api_for_tools", _as_responses_if_it_reasons_with_tools, is_learned)]
    has_no_route = is_missing_route(error) and bool(_NO_ROUTE.search(message))
    if api is Api.RESPONSES and (is_missing_route(error) or _NEEDS_CHAT.search(text)):
        name, codecs = "chat_api", chat_codecs
        is_clear = has_no_route or bool(_NEEDS_CHAT.search(text))
    elif api is Api.CHAT and (has_no_route or _NEEDS_RESPONSES.search(text)):
        name, codecs = "responses_api", RESPONSES_CODECS
        is_clear = True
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
        return _encoded_by(RESPONSES_CODECS, payload)
    except GatewayError:
        return payload  # It cannot be translated, so it stays a chat completion.
