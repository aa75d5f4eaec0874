"""What one OpenAI account or Azure resource refuses of another's answers, and a body without it."""

from gateway.protocols.openai.history import clean_list
from gateway.protocols.retry_rewrites import RetryRewrite, RetryRewrites, without
from gateway.wire.json_object import JsonObject


def _drop_reasoning(body: JsonObject) -> JsonObject:
    items = body.get("input")
    if not isinstance(items, list) or not any(map(_is_reasoning, items)):
        return body
    return clean_list(body, "input", _detached, marker=b"{")


def _is_reasoning(item: object) -> bool:
    return isinstance(item, (dict, JsonObject)) and item.get("type") == "reasoning"


def _detached(item: JsonObject) -> JsonObject | None:
    """An id ties a message or a call to its reasoning. Other items, such as references, need theirs."""
    if _is_reasoning(item):
        return None
    return without(item, "id") if "role" in item or "call_id" in item else item


# Nothing shows who sealed an item, and the backend's own reasoning must go on reaching it.
RETRY_REWRITES: RetryRewrites = (
    RetryRewrite(r"encrypted content .{0,200}could not be verified", _drop_reasoning, is_learned=False),
)
