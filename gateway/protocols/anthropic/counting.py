"""The body and answer of Anthropic's `count_tokens`, which rejects generation settings."""

from typing import Annotated

import msgspec

from gateway.core.tokens import Tokenized
from gateway.protocols.errors import MALFORMED, malformed_answer
from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.wire.json_object import JsonObject

_COUNTED = frozenset(
    {"model", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "output_format"}
    | {"cache_control", "context_management", "mcp_servers", "speed"}
)


class _Count(msgspec.Struct):
    input_tokens: Annotated[int, msgspec.Meta(ge=0)]


def count_body(payload: Payload) -> JsonObject:
    """Keep the fields that shape the prompt. A client's own count request keeps all of its fields."""
    sent = payload.request.body
    is_count_request = payload.request.api is Api.MESSAGES and "max_tokens" not in sent
    kept = _COUNTED.union(sent.names()) if is_count_request else _COUNTED
    unwanted = payload.body.names() - kept
    return payload.body.changed({}, without=unwanted) if unwanted else payload.body


def read_count(payload: Payload, answer: bytes) -> Tokenized:
    try:
        count = msgspec.json.decode(answer, type=_Count).input_tokens
    except MALFORMED as error:
        raise malformed_answer(error) from None
    relayed = answer if payload.request.api is Api.MESSAGES else None
    return Tokenized(count=count, origin="provider", provider_answer=relayed)
