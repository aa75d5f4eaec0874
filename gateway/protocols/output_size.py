"""How much a model generated, for a stream that ends without usage. A token has a size of about four."""

from typing import Any

from gateway.protocols.values import object_text

SIZE_PER_TOKEN = 4

# Every field counts unless it is listed here, so that one which an API adds later is charged too.
_NOT_GENERATED = frozenset(
    {"type", "role", "status", "id", "item_id", "call_id", "signature", "logprobs", "obfuscation", "format"}
    | {"finish_reason", "stop_reason"}
)
_REASONING_COPIES = frozenset({"reasoning", "reasoning_content", "reasoning_details"})
_TOOL_ARGUMENTS = frozenset({"input", "arguments"})
_BASE64_MEDIA = frozenset({"data", "image_url", "partial_image_b64", "result"})
_BASE64_PER_TOKEN = 400
"""Providers bill a token for some 500 characters of an image, and for more than that of audio."""


def output_size(value: Any, field: str = "") -> int:
    """The size of the generated text in any JSON value. `field` is the name that it stands under."""
    if field in _BASE64_MEDIA:
        return len(str(value)) * SIZE_PER_TOKEN // _BASE64_PER_TOKEN + 1
    if type(value) is str:
        # Other scripts take more tokens for their bytes, so a character's further bytes count twice.
        return len(value) if value.isascii() else 2 * len(value.encode()) - len(value)
    if field in _TOOL_ARGUMENTS:
        return output_size(object_text(value))
    if type(value) is list:
        return sum(map(output_size, value))
    size = reasoning = 0
    for name, item in value.items() if type(value) is dict else ():
        if item and name in _REASONING_COPIES:  # Some backends send the same text under several names.
            reasoning = max(reasoning, output_size(item))
        elif item and name not in _NOT_GENERATED:
            size += output_size(item, name)
    return size + reasoning
