"""What some Gemini models refuse, and a body without it."""

from gateway.protocols.retry_rewrites import RetryRewrite, RetryRewrites
from gateway.wire.json_object import JsonObject


def _drop_thinking(body: JsonObject) -> JsonObject:
    config = dict(body.get("generationConfig") or {})
    return body.changed({"generationConfig": config}) if config.pop("thinkingConfig", None) else body


def _let_it_think(body: JsonObject) -> JsonObject:
    match body.get("generationConfig"):
        case {"thinkingConfig": {"thinkingBudget": 0}}:
            return _drop_thinking(body)
    return body


RETRY_REWRITES: RetryRewrites = (
    RetryRewrite(r"only works in thinking mode|does not support setting thinking_budget to 0", _let_it_think),
    RetryRewrite(r"[Tt]hinking is not supported by this model", _drop_thinking),
)
