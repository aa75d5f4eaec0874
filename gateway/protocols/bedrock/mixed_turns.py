"""Some models on Converse, such as Llama and Mistral, refuse a turn that mixes tool blocks with others."""

from functools import partial

from gateway.protocols.retry_rewrites import RetryRewrite, RetryRewrites
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject

_SPOKEN = frozenset({"text", "image", "document"})


def _split_turns(kind: str, body: JsonObject) -> JsonObject:
    turns = body.get("messages")
    split = [piece for turn in turns for piece in _split(turn, kind)]
    return body if len(split) == len(turns) else body.changed({"messages": split})


def _split(turn: Json, kind: str) -> list[Json]:
    """Calls must stay next to their results, and roles must alternate."""
    spoken = [block for block in turn["content"] if not _SPOKEN.isdisjoint(block)]
    rest = [block for block in turn["content"] if _SPOKEN.isdisjoint(block)]
    if not spoken or not any(kind in block for block in rest):
        return [turn]
    if turn["role"] == "user":
        pieces = [("user", rest), ("assistant", [{"text": "(results received)"}]), ("user", spoken)]
    else:
        pieces = [("assistant", spoken), ("user", [{"text": "(go on)"}]), ("assistant", rest)]
    return [{"role": role, "content": content} for role, content in pieces]


MIXED_TURNS: RetryRewrites = (
    RetryRewrite(r"Conversation blocks and tool result blocks cannot", partial(_split_turns, "toolResult")),
    RetryRewrite(r"Conversation blocks and tool use blocks cannot", partial(_split_turns, "toolUse")),
)
