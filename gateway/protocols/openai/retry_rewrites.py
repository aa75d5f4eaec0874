"""Retry rewrites for chat settings that some of OpenAI's models reject."""

from gateway.protocols.retry_rewrites import RetryRewrite, RetryRewrites, dropping
from gateway.wire.json_object import JsonObject

_REFUSED_SAMPLING = r"Unsupported (parameter|value): '(temperature|top_p)'"

_drop_sampling = dropping("temperature", "top_p")


def _drop_sampling_with_effort(body: JsonObject) -> JsonObject:
    """Some models take these settings as long as they do not reason."""
    return body if body.get("reasoning_effort") in (None, "none") else _drop_sampling(body)


def _stop_reasoning_with_tools(body: JsonObject) -> JsonObject:
    """Leaving the effort out is not enough for a model that reasons by default."""
    if "tools" not in body or body.get("reasoning_effort") == "none":
        return body
    return body.changed({"reasoning_effort": "none"})


RETRY_REWRITES: RetryRewrites = (
    RetryRewrite(
        r"(argument supplied: |Unsupported parameter: ')reasoning_effort", dropping("reasoning_effort")
    ),
    RetryRewrite(r"Function tools with reasoning_effort are not supported", _stop_reasoning_with_tools),
    RetryRewrite(_REFUSED_SAMPLING, _drop_sampling_with_effort),
    RetryRewrite(_REFUSED_SAMPLING, _drop_sampling),
)
