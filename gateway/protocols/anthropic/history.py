"""Prepares a relayed conversation for Claude when other backends gave some of its answers."""

from collections.abc import Callable

from gateway.protocols import signatures
from gateway.protocols.anthropic.thinking import without_late_thinking
from gateway.protocols.errors import MALFORMED
from gateway.protocols.turns import UniqueIds
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject

_SIGNATURE_FIELD = {"thinking": "signature", "redacted_thinking": "data"}
_ID_FIELD = {"tool_use": "id", "tool_result": "tool_use_id"}


def clean_history(body: JsonObject) -> JsonObject:
    """Remove the signatures that the gateway added for other backends."""
    if signatures.MARKER not in bytes(body):
        return body
    cleaned = _rewrite_turns(body, _clean_blocks)
    return body if cleaned is body else without_late_thinking(cleaned)


def repair_history(body: JsonObject) -> JsonObject:
    """Fix the blank text and repeated call ids that engines write. This runs only after Claude's 400."""
    ids = UniqueIds(str)

    def repair(turn: Json) -> list[Json]:
        blocks = [_with_unique_id(block, ids) for block in turn["content"]]
        return _without_blank_text(blocks) if turn["role"] == "assistant" else blocks

    return _rewrite_turns(body, repair)


def without_thinking_blocks(body: JsonObject) -> JsonObject:
    """For a conversation whose thinking no longer matches its signatures, as after a guardrail's rewrite."""

    def unsigned(turn: Json) -> list[Json]:
        return [block for block in turn["content"] if block["type"] not in _SIGNATURE_FIELD]

    cleaned = _rewrite_turns(body, unsigned)
    return body if cleaned is body else without_late_thinking(cleaned)


def _rewrite_turns(body: JsonObject, rewrite: Callable[[Json], list[Json]]) -> JsonObject:
    """Replace the blocks of each turn, and drop a turn that is left with none."""
    turns, rewritten = body.get("messages"), []
    try:
        for turn in turns:
            if not turn.get("content") or not isinstance(turn["content"], list):
                rewritten.append(turn)
            elif blocks := rewrite(turn):
                rewritten.append(turn | {"content": blocks})
    except MALFORMED:
        return body  # The backend will say what is wrong with it.
    return body if rewritten == turns else body.changed({"messages": rewritten})


def _clean_blocks(turn: Json) -> list[Json]:
    blocks = [clean for clean in map(_clean_block, turn["content"]) if clean is not None]
    # Engines put blank lines after their reasoning, and Claude rejects blank text.
    return blocks if blocks == turn["content"] else _without_blank_text(blocks)


def _clean_block(block: Json) -> Json | None:
    if field := _ID_FIELD.get(block["type"]):
        return block | {field: signatures.split_call_id(block[field])[0]}
    field = _SIGNATURE_FIELD.get(block["type"])
    if field is None or not signatures.is_packed(block.get(field)):
        return block
    signature = signatures.unpack(block[field])
    return block | {field: signature.value} if signature and signature.issuer == "anthropic" else None


def _with_unique_id(block: Json, ids: UniqueIds) -> Json:
    if block["type"] == "tool_use":
        return block | {"id": ids.new(block["id"])}
    if block["type"] == "tool_result":
        return block | {"tool_use_id": ids.latest(block["tool_use_id"])}
    return block


def _without_blank_text(blocks: list[Json]) -> list[Json]:
    return [block for block in blocks if block["type"] != "text" or block["text"].strip()]
