"""Retry rewrites for settings and histories that some Claude models reject."""

from typing import Any

from gateway.protocols.anthropic.history import repair_history
from gateway.protocols.anthropic.thinking import ADAPTIVE, budget_of, with_budget, without_late_thinking
from gateway.protocols.retry_rewrites import Change, RetryRewrite, RetryRewrites, dropping, without
from gateway.protocols.values import Json
from gateway.wire.json_object import JsonObject


def _thinking_type(body: JsonObject) -> object:
    thinking = body.get("thinking")
    return thinking.get("type") if isinstance(thinking, dict) else None


def _adaptive_to_budget(body: JsonObject) -> JsonObject:
    if _thinking_type(body) != "adaptive":
        return body
    budget = budget_of((body.get("output_config") or {}).get("effort"))
    thinking = with_budget(budget, body.get("max_tokens") or 0)
    if thinking is None:
        return without(body, "thinking")
    return without_late_thinking(body.changed({"thinking": thinking}))


def _replacing_thinking(refused_type: str, replacement: Json | None) -> Change:
    def change(body: JsonObject) -> JsonObject:
        if _thinking_type(body) != refused_type:
            return body
        return body.changed({"thinking": replacement}) if replacement else without(body, "thinking")

    return change


def _drop_effort(body: JsonObject) -> JsonObject:
    config = body.get("output_config") or {}
    if "effort" not in config:
        return body
    body = _adaptive_to_budget(body)  # A model without effort has no adaptive thinking either.
    rest = {name: value for name, value in config.items() if name != "effort"}
    return body.changed({"output_config": rest}) if rest else without(body, "output_config")


def _drop_top_p(body: JsonObject) -> JsonObject:
    return without(body, "top_p") if "temperature" in body else body


def _close_schema(body: JsonObject) -> JsonObject:
    config = body.get("output_config")
    closed = _closed(config)
    return body if closed == config else body.changed({"output_config": closed})


def _closed(value: Any) -> Any:
    """Forbid additional properties on each object that lists some. One that lists none stays open."""
    if isinstance(value, list):
        return [_closed(item) for item in value]
    if not isinstance(value, dict):
        return value
    closed = {name: _closed(item) for name, item in value.items()}
    lists_properties = value.get("type") == "object" and value.get("properties")
    return {"additionalProperties": False} | closed if lists_properties else closed


# A Messages client's settings are left alone, but its history may come from another backend.
RELAYED: RetryRewrites = (
    RetryRewrite(r"Expected `thinking`.{0,30} but found", without_late_thinking),
    RetryRewrite(
        r"text content blocks must (contain non-whitespace|be non-empty)|tool_use`? ids must be unique",
        repair_history,
        is_learned=False,
    ),
)
TRANSLATED: RetryRewrites = (
    RetryRewrite(r"'additionalProperties' must be explicitly set to false", _close_schema),
    RetryRewrite(r"(adaptive thinking|thinking\.type\.adaptive.?) is not supported", _adaptive_to_budget),
    RetryRewrite(r"thinking\.type\.enabled.? is not supported", _replacing_thinking("enabled", ADAPTIVE)),
    RetryRewrite(r"thinking\.type\.disabled.? is not supported", _replacing_thinking("disabled", None)),
    RetryRewrite(
        r"To turn thinking off .*between_tools", _replacing_thinking("disabled", {"type": "between_tools"})
    ),
    RetryRewrite(r"does not support the effort parameter", _drop_effort),
    RetryRewrite(r"`temperature` and `top_p` cannot both be specified", _drop_top_p),
    RetryRewrite(
        r"`(temperature|top_p|top_k)` is deprecated for this model", dropping("temperature", "top_p", "top_k")
    ),
)
