"""The body of Anthropic's `count_tokens`, which rejects generation settings."""

from gateway.protocols.payload import Payload
from gateway.protocols.request import Api
from gateway.wire.json_object import JsonObject

_COUNTED = frozenset(
    {"model", "messages", "system", "tools", "tool_choice", "thinking", "output_config", "output_format"}
    | {"cache_control", "context_management", "mcp_servers", "speed"}
)


def count_body(payload: Payload) -> JsonObject:
    """Keep the fields that shape the prompt. A client's own count request keeps all of its fields."""
    sent = payload.request.body
    is_count_request = payload.request.api is Api.MESSAGES and "max_tokens" not in sent
    kept = _COUNTED.union(sent.names()) if is_count_request else _COUNTED
    unwanted = payload.body.names() - kept
    return payload.body.changed({}, without=unwanted) if unwanted else payload.body
