"""Repairs of a Responses request."""

from gateway.protocols.openai.history import clean_list
from gateway.protocols.openai.repairs import BOOKKEEPING, sampling_rules
from gateway.protocols.openai.schema_repairs import SCHEMA_RULES
from gateway.protocols.repairs import (
    body_repair,
    changing,
    dropping,
    read_option,
    when,
    when_effort_is_refused,
    when_field_is_refused,
    when_maximum_is_refused,
    with_option,
    without,
)
from gateway.protocols.responses.request_writer import MAX_CALL_ID
from gateway.protocols.values import Json, short_id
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


def _with_short_ids(items: list[Json]) -> list[Json]:
    return [
        item | {"call_id": short_id(item["call_id"], MAX_CALL_ID)} if "call_id" in item else item
        for item in items
    ]


def _agents_as_users(items: list[Json]) -> list[Json]:
    return [
        {"role": "user", "content": item["content"]} if item.get("type") == "agent_message" else item
        for item in items
    ]


def _read_effort(body: JsonObject) -> object:
    return read_option(body, "reasoning", "effort")


def _write_effort(body: JsonObject, level: str | None) -> JsonObject:
    return with_option(body, "reasoning", "effort", level)


def _drop_summary(body: JsonObject) -> JsonObject:
    if read_option(body, "reasoning", "summary") is None:
        return body
    return with_option(body, "reasoning", "summary", None)


_NO_SUMMARY = body_repair("no_reasoning_summary", _drop_summary)
_NO_INCLUDE = body_repair("no_include", dropping("include"))
_HINTS = [name for name in BOOKKEEPING if name != "store"]  # A response is stored unless `store` forbids it.

RELAYED = (
    # It is not learned, because the backend's own reasoning looks the same and must still reach it.
    when(
        r"encrypted content .{0,200}could not be (verified|decrypted)|'reasoning' was provided without",
        body_repair("foreign_reasoning", _drop_reasoning, is_learned=False),
    ),
    when_field_is_refused(**{name: body_repair(f"no_{name}", dropping(name)) for name in _HINTS}),
    when(r"call_id'?: string too long", body_repair("short_call_ids", changing("input", _with_short_ids))),
    when(
        r"\bagent_message\b",
        body_repair("agent_message", changing("input", _agents_as_users), is_learned=False),
    ),
    *SCHEMA_RULES,
    when_effort_is_refused(_read_effort, _write_effort),
    when_maximum_is_refused,
)
TRANSLATED = (
    *RELAYED,
    when_field_is_refused(
        summary=_NO_SUMMARY, include=_NO_INCLUDE, reasoning=body_repair("no_reasoning", dropping("reasoning"))
    ),
    when(r"reasoning summar", _NO_SUMMARY),
    when(r"[Ee]ncrypted content is not supported", _NO_INCLUDE),
    *sampling_rules(_read_effort),
)
