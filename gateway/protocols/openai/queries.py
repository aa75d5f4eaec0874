"""Reads a chat completion request as a query for a tokenizer."""

from gateway.core.errors import invalid_request
from gateway.core.tokens import ChatQuery
from gateway.protocols.fields import Fields
from gateway.wire.json_object import JsonObject

_OPTIONS = {"add_special_tokens", "add_generation_prompt", "continue_final_message", "return_token_strs"}
# These never shape a prompt, and would only split the cache or upset a tokenize route.
_DELIVERY = {"model", "stream", "stream_options", "user", "metadata"}
_SAMPLING = {"max_tokens", "max_completion_tokens", "n", "temperature", "top_p", "seed", "stop"}
_NOT_EXTRA = {"messages", "tools", "chat_template_kwargs"} | _OPTIONS | _DELIVERY | _SAMPLING


def chat_query(body: JsonObject) -> ChatQuery:
    fields = Fields(body)
    return ChatQuery(
        messages=_objects(body, "messages") or [],
        tools=_objects(body, "tools"),
        add_special_tokens=fields.flag("add_special_tokens"),
        add_generation_prompt=fields.flag("add_generation_prompt"),
        continue_final_message=fields.flag("continue_final_message"),
        chat_template_kwargs=fields.mapping("chat_template_kwargs"),
        return_token_strs=bool(fields.flag("return_token_strs")),
        extra={name: body.get(name) for name in body.names() if name not in _NOT_EXTRA},
    )


def _objects(body: JsonObject, name: str) -> list[dict[str, object]] | None:
    value = body.get(name)
    if value is None or (isinstance(value, list) and {dict}.issuperset(map(type, value))):
        return value
    raise invalid_request(f"{name} must be a list of objects.", name)
