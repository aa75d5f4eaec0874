"""The retry rewrite for reasoning that another OpenAI account or Azure resource encrypted."""

from gateway.protocols.openai.history import clean_list
from gateway.protocols.retry_rewrites import RetryRewrite, RetryRewrites, without
from gateway.wire.json_object import JsonObject


def _drop_reasoning(body: JsonObject) -> JsonObject:
    items = body.get("input")
    if not isinstance(items, list) or not any(map(_is_reasoning, items)):
        return body
    return clean_list(body, "input", _without_reasoning, marker=b"{")


def _is_reasoning(item: object) -> bool:
    return isinstance(item, (dict, JsonObject)) and item.get("type") == "reasoning"


def _without_reasoning(item: JsonObject) -> JsonObject | None:
    """Drop a reasoning item, or the id that links a message or call to one. Other items keep their ids."""
    if _is_reasoning(item):
        return None
    return without(item, "id") if "role" in item or "call_id" in item else item


# It is not learned, because the backend's own reasoning looks the same and must still reach it.
RETRY_REWRITES: RetryRewrites = (
    RetryRewrite(r"encrypted content .{0,200}could not be verified", _drop_reasoning, is_learned=False),
)
