"""Repairs of a chat completion request."""

from collections.abc import Callable
from functools import partial

from gateway.core.errors import unsupported
from gateway.core.wordings import any_of
from gateway.protocols.cache_marks import MARK
from gateway.protocols.openai import message_repairs as messages
from gateway.protocols.openai.schema_repairs import SCHEMA_RULES
from gateway.protocols.payload import Payload
from gateway.protocols.repairs import (
    Change,
    Repair,
    Rule,
    body_repair,
    changing,
    dropping,
    when,
    when_effort_is_refused,
    when_field_is_refused,
    when_maximum_is_refused,
    without,
)
from gateway.protocols.request import Api
from gateway.protocols.turns import NO_PREFILL
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject

_REFUSED_SAMPLING = r"Unsupported (parameter|value): '(temperature|top_p)'"
TOOLS_NEED_RESPONSES = "Function tools with reasoning_effort are not supported"
BOOKKEEPING = ("user", "store", "metadata", "safety_identifier", "prompt_cache_key", "prompt_cache_retention")
"""Fields that no model reads."""


def sampling_rules(read_effort: Callable[[JsonObject], object]) -> tuple[Rule, ...]:
    """Some models take sampling settings while they do not reason, so that repair is tried first."""
    drop = dropping("temperature", "top_p")

    def drop_if_reasoning(body: JsonObject) -> JsonObject:
        return body if read_effort(body) in (None, "none") else drop(body)

    return (
        when(_REFUSED_SAMPLING, body_repair("no_sampling_with_effort", drop_if_reasoning)),
        when(_REFUSED_SAMPLING, body_repair("no_sampling", drop)),
    )


def _of_messages(name: str, change: Callable[[list[Json]], list[Json]]) -> Repair:
    return body_repair(name, changing("messages", change))


def _if_translated(name: str, change: Change) -> Repair:
    """For a field that the gateway writes. It is left alone if a chat client sent it."""
    repair = body_repair(name, change)
    return Repair(name, lambda payload: payload if payload.request.api is Api.CHAT else repair.apply(payload))


def _renaming(old: str, new: str) -> Change:
    def rename(body: JsonObject) -> JsonObject:
        if old not in body:
            return body
        return body.changed({new: body.raw(old)} if body.get(new) is None else {}, without=[old])

    return rename


def _drop_thinking_switch(body: JsonObject) -> JsonObject:
    """Options that the target's `body` setting adds are not the gateway's to drop."""
    options = body.get("chat_template_kwargs")
    is_own = isinstance(options, dict) and options.keys() == {"enable_thinking"}
    return without(body, "chat_template_kwargs") if is_own else body


def _thinking_as_field(body: JsonObject) -> JsonObject:
    if (changed := _drop_thinking_switch(body)) is body:
        return body
    is_on = body.get("chat_template_kwargs")["enable_thinking"]
    return changed.changed({"thinking": {"type": "enabled" if is_on else "disabled"}})


def _refuse_prefill(body: JsonObject) -> JsonObject:
    if body.get("continue_final_message"):
        raise unsupported(f"messages: {NO_PREFILL}", "messages")
    return body


def _mark_for_claude(payload: Payload) -> Payload:
    body = payload.body
    is_wanted = payload.request.caches_prompts or payload.request.body.get("prompt_cache_key")
    # A Messages client's own marks do not survive the translation to a chat completion.
    is_lost = payload.request.api is Api.MESSAGES and b'"cache_control"' in bytes(payload.request.body)
    if not (is_wanted or is_lost) or "claude" not in payload.model or b'"cache_control"' in bytes(body):
        return payload
    return payload.with_body(body.changed({"cache_control": MARK}))


def _stop_reasoning_with_tools(body: JsonObject) -> JsonObject:
    """Leaving the effort out is not enough for a model that reasons by default."""
    if "tools" not in body or body.get("reasoning_effort") == "none":
        return body
    return body.changed({"reasoning_effort": "none"})


def _read_effort(body: JsonObject) -> object:
    return body.get("reasoning_effort")


def _write_effort(body: JsonObject, level: str | None) -> JsonObject:
    return body.changed({"reasoning_effort": level}) if level else without(body, "reasoning_effort")


_IN_MESSAGES = ("reasoning", "reasoning_content", "reasoning_details", "thinking_blocks", "cache_control")
_BY_FIELD = {
    **{name: body_repair(f"no_{name}", dropping(name)) for name in (*BOOKKEEPING, "stream_options")},
    **{name: _of_messages(f"no_{name}", partial(messages.without_field, name)) for name in _IN_MESSAGES},
    **{name: _if_translated(f"no_{name}", dropping(name)) for name in ("top_k", "thinking")},
    "extra_content": _of_messages("no_extra_content", partial(messages.without_call_field, "extra_content")),
    "chat_template_kwargs": _if_translated("no_chat_template_kwargs", _drop_thinking_switch),
    "max_tokens": body_repair("max_completion_tokens", _renaming("max_tokens", "max_completion_tokens")),
    "max_completion_tokens": body_repair("max_tokens", _renaming("max_completion_tokens", "max_tokens")),
}
_MESSAGE_CHANGES: dict[str, Callable[[list[Json]], list[Json]]] = {
    "reasoning_content": messages.with_reasoning_content,
    "no_past_reasoning": messages.without_reasoning,
    "short_call_ids": messages.with_short_ids,
    "nine_character_call_ids": messages.with_nine_character_ids,
    "answer_after_results": messages.with_answer_after_results,
    "split_calls": messages.with_calls_apart,
    "system_after_answer": partial(messages.with_late_system_as_user, after=("assistant", "tool")),
    "late_system": messages.with_one_system_message,
    "alternating_roles": messages.with_alternating_roles,
    "developer_as_system": messages.with_developer_as_system,
}
_ALL = (
    *_BY_FIELD.values(),
    *(_of_messages(name, change) for name, change in _MESSAGE_CHANGES.items()),
    body_repair("random_seed", _renaming("seed", "random_seed")),
    # No refusal calls for these. They are only quirks.
    _if_translated("thinking_field", _thinking_as_field),
    _if_translated("plain_prefill", dropping("continue_final_message", "add_generation_prompt")),
    _if_translated("no_prefill", _refuse_prefill),
    Repair("cache_control", _mark_for_claude),
)
REPAIRS = {repair.name: repair for repair in _ALL}
"""A vendor's quirks are names from here."""

_WORDINGS = {
    "no_chat_template_kwargs": any_of(r"chat_template\w* is not supported"),
    "random_seed": any_of(r'extra_forbidden","loc":\["body","seed"'),
    "reasoning_content": any_of(
        r"missing `?reasoning_content",
        r"reasoning_content`? .{0,40}(missing|must be passed back|required)",
    ),
    "no_past_reasoning": any_of(
        r"chunk types in assistant message: \['ThinkChunk'",
        r"Think (chunk )?not implemented|think tokens are not available",
    ),
    "short_call_ids": any_of(
        r"(\.id|call_id)'?: string too long",
        r"tool.call.id.{0,80}(too long|maximum length|at most)",
    ),
    "nine_character_call_ids": any_of(
        r"tool.call.id.{0,300}length of 9",
        r"9 alphanumeric|alphanumeric strings with length 9",
    ),
    "answer_after_results": any_of(r"role 'user' after role 'tool'"),
    "split_calls": any_of(r"content or tool_calls, but not both"),
    "system_after_answer": any_of(r"role 'system' after role"),
    "late_system": any_of(
        r"system (message|prompt|role)s?.{0,60}(beginning|first|start)",
        r"only one system|initial optional system",
    ),
    "alternating_roles": any_of(r"roles? (must|should) alternate|successive user"),
    "developer_as_system": any_of(
        r"(role|variant|tag|value|got).{0,30}\bdeveloper\b",
        r"\bdeveloper\b.{0,30}(not|role)|Unexpected message role",
    ),
}
"""The refusals that call for each repair, in the order in which they are tried."""

RELAYED = (
    when_field_is_refused(**_BY_FIELD),
    *(when(wording, REPAIRS[name]) for name, wording in _WORDINGS.items()),
    *SCHEMA_RULES,
    when_effort_is_refused(_read_effort, _write_effort),
    when_maximum_is_refused,
)
TRANSLATED = (
    when(TOOLS_NEED_RESPONSES, body_repair("no_reasoning_with_tools", _stop_reasoning_with_tools)),
    *RELAYED,
    *sampling_rules(_read_effort),
)
