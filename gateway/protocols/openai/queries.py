"""The token queries that an OpenAI-format body amounts to."""

from gateway.core.errors import invalid_request
from gateway.core.tokens import ChatQuery
from gateway.protocols.fields import Fields
from gateway.wire.json_object import JsonObject

CHAT_OPTIONS = ("add_special_tokens", "add_generation_prompt", "continue_final_message")
_NOT_EXTRA = frozenset(
    {"messages", "tools", "chat_template_kwargs", "return_token_strs", *CHAT_OPTIONS}
    # These never shape a prompt, and would only split the cache or upset a tokenize route.
    | {
        "model",
        "stream",
        "stream_options",
        "max_tokens",
        "max_completion_tokens",
        "n",
        "temperature",
        "top_p",
    }
    | {"seed", "stop", "user", "metadata"}
)


def chat_query(body: JsonObject) -> ChatQuery:
    kwargs = body.get("chat_template_kwargs")
    if kwargs is not None and not isinstance(kwargs, dict):
        raise invalid_request("chat_template_kwargs must be an object.", "chat_template_kwargs")
    return ChatQuery(
        messages=_objects(body, "messages") or [],
        tools=_objects(body, "tools"),
        add_special_tokens=flag(body, "add_special_tokens"),
        add_generation_prompt=flag(body, "add_generation_prompt"),
        continue_final_message=flag(body, "continue_final_message"),
        chat_template_kwargs=kwargs,
        return_token_strs=bool(flag(body, "return_token_strs")),
        extra={name: body.get(name) for name in body.names() if name not in _NOT_EXTRA},
    )


def flag(body: JsonObject, name: str) -> bool | None:
    return Fields(body).flag(name)


def _objects(body: JsonObject, name: str) -> list[dict[str, object]] | None:
    value = body.get(name)
    if value is None or (isinstance(value, list) and all(type(item) is dict for item in value)):
        return value
    raise invalid_request(f"{name} must be a list of objects.", name)
