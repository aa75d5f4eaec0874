"""Taking out of a relayed conversation what other backends left in it, since Claude verifies signatures."""

from gateway.protocols import signatures
from gateway.protocols.anthropic.thinking import without_late_thinking
from gateway.protocols.errors import MALFORMED
from gateway.protocols.turns import UniqueIds
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject

_SIGNATURE_FIELD = {"thinking": "signature", "redacted_thinking": "data"}
_ID_FIELD = {"tool_use": "id", "tool_result": "tool_use_id"}


def clean_history(body: JsonObject) -> JsonObject:
    if signatures.MARKER not in bytes(body):
        return body
    turns = body.get("messages")
    try:
        cleaned = [clean for clean in map(_clean_turn, turns) if clean is not None]
    except MALFORMED:
        return body  # What is wrong with it is for the backend to say.
    return body if cleaned == turns else without_late_thinking(body.changed({"messages": cleaned}))


def _clean_turn(turn: Json) -> Json | None:
    content = turn.get("content")
    if not content or not isinstance(content, list):
        return turn
    blocks = [clean for clean in map(_clean_block, content) if clean is not None]
    if blocks != content:  # Engines put blank lines after their reasoning, and Claude refuses blank text.
        blocks = [block for block in blocks if not _is_blank(block)]
    return turn | {"content": blocks} if blocks else None


def _clean_block(block: Json) -> Json | None:
    if field := _ID_FIELD.get(block["type"]):
        return block | {field: signatures.split_call_id(block[field])[0]}
    field = _SIGNATURE_FIELD.get(block["type"])
    if field is None or not signatures.is_packed(block.get(field)):
        return block
    signature = signatures.unpack(block[field])
    return block | {field: signature.value} if signature and signature.issuer == "anthropic" else None


def mend_history(body: JsonObject) -> JsonObject:
    """Engines write blank text and repeat call ids. Neither bears a marker, so this waits for a refusal."""
    turns, ids = body.get("messages"), UniqueIds(str)
    try:
        mended = [whole for turn in turns if (whole := _mend_turn(turn, ids)) is not None]
    except MALFORMED:
        return body
    return body if mended == turns else body.changed({"messages": mended})


def _mend_turn(turn: Json, ids: UniqueIds) -> Json | None:
    content = turn.get("content")
    if not content or not isinstance(content, list):
        return turn
    is_answer = turn["role"] == "assistant"
    blocks = [_with_unique_id(block, ids) for block in content if not (is_answer and _is_blank(block))]
    return turn | {"content": blocks} if blocks else None


def _with_unique_id(block: Json, ids: UniqueIds) -> Json:
    if block["type"] == "tool_use":
        return block | {"id": ids.new(block["id"])}
    if block["type"] == "tool_result":
        return block | {"tool_use_id": ids.latest(block["tool_use_id"])}
    return block


def _is_blank(block: Json) -> bool:
    return block["type"] == "text" and not block["text"].strip()
