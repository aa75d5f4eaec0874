"""Retry rewrites for requests that some models on Converse reject."""

from functools import partial

from gateway.protocols.anthropic.retry_rewrites import TRANSLATED
from gateway.protocols.bedrock.claude import as_anthropic, change_settings
from gateway.protocols.retry_rewrites import Change, RetryRewrite, RetryRewrites
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject

_CONTENT_BLOCKS = frozenset({"text", "image", "document"})


def _split_turns(kind: str, body: JsonObject) -> JsonObject:
    turns = body.get("messages")
    split = [piece for turn in turns for piece in _split(turn, kind)]
    return body if len(split) == len(turns) else body.changed({"messages": split})


def _split(turn: Json, kind: str) -> list[Json]:
    """Split a mixed turn in two, with a placeholder turn between them so that roles alternate."""
    content = [block for block in turn["content"] if not _CONTENT_BLOCKS.isdisjoint(block)]
    rest = [block for block in turn["content"] if _CONTENT_BLOCKS.isdisjoint(block)]
    if not content or not any(kind in block for block in rest):
        return [turn]
    if turn["role"] == "user":
        pieces = [("user", rest), ("assistant", [{"text": "(results received)"}]), ("user", content)]
    else:
        pieces = [("assistant", content), ("user", [{"text": "(go on)"}]), ("assistant", rest)]
    return [{"role": role, "content": blocks} for role, blocks in pieces]


def _in_converse(change: Change, body: JsonObject) -> JsonObject:
    return change_settings(change, body, messages=as_anthropic(body.get("messages")))


RETRY_REWRITES: RetryRewrites = (
    *(rewrite._replace(change=partial(_in_converse, rewrite.change)) for rewrite in TRANSLATED),
    # Some models, such as Llama and Mistral, reject a turn that mixes tool blocks with other content.
    RetryRewrite(r"Conversation blocks and tool result blocks cannot", partial(_split_turns, "toolResult")),
    RetryRewrite(r"Conversation blocks and tool use blocks cannot", partial(_split_turns, "toolUse")),
)
