"""Repairs of requests that some models on Converse refuse."""

from functools import partial

from gateway.protocols.anthropic.repairs import SETTING_CHANGES, read_effort, write_effort
from gateway.protocols.bedrock.claude import as_anthropic, change_settings
from gateway.protocols.repairs import (
    Change,
    body_repair,
    changing,
    when,
    when_effort_is_refused,
    when_field_is_refused,
    when_maximum_is_refused,
)
from gateway.protocols.turns import GO_ON, RESULTS_RECEIVED
from gateway.protocols.values import Json, without_key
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
        pieces = [("user", rest), ("assistant", [{"text": RESULTS_RECEIVED}]), ("user", content)]
    else:
        pieces = [("assistant", content), ("user", [{"text": GO_ON}]), ("assistant", rest)]
    return [{"role": role, "content": blocks} for role, blocks in pieces]


def _in_converse(change: Change, body: JsonObject) -> JsonObject:
    return change_settings(change, body, messages=as_anthropic(body.get("messages")))


def _read_effort(body: JsonObject) -> str | None:
    return read_effort(JsonObject({"output_config": body.get("outputConfig")}))


def _write_effort(body: JsonObject, level: str | None) -> JsonObject:
    return _in_converse(lambda settings: write_effort(settings, level), body)


def _without_strict(config: Json) -> Json:
    def of_tool(tool: Json) -> Json:
        spec = tool.get("toolSpec")
        return {"toolSpec": without_key(spec, "strict")} if spec else tool

    return config | {"tools": list(map(of_tool, config["tools"]))}


def _drop_cache_points(body: JsonObject) -> JsonObject:
    def kept(blocks: list[Json]) -> list[Json]:
        return [block for block in blocks if "cachePoint" not in block]

    def of_turns(turns: list[Json]) -> list[Json]:
        return [turn | {"content": kept(turn["content"])} for turn in turns]

    body = changing("toolConfig", lambda config: config | {"tools": kept(config["tools"])})(body)
    body = changing("messages", of_turns)(body)
    return changing("system", kept)(body)


RULES = (
    *(
        when(wording, body_repair(name, partial(_in_converse, change)))
        for name, (wording, change) in SETTING_CHANGES.items()
    ),
    when_effort_is_refused(_read_effort, _write_effort),
    when_field_is_refused(strict=body_repair("no_strict", changing("toolConfig", _without_strict))),
    when(
        r"unsupported model or your request did not allow prompt caching",
        body_repair("no_cache_marks", _drop_cache_points),
    ),
    # Some models, such as Llama and Mistral, refuse a turn that mixes tool blocks with other content.
    when(
        r"Conversation blocks and tool result blocks cannot",
        body_repair("split_results", partial(_split_turns, "toolResult")),
    ),
    when(
        r"Conversation blocks and tool use blocks cannot",
        body_repair("split_calls", partial(_split_turns, "toolUse")),
    ),
    when_maximum_is_refused,
)
