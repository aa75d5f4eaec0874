"""Measures generated output, so that a stream without reported usage can still be charged.

The unit is one ASCII character. A token is about four of them.
"""

from typing import Any

from gateway.protocols.values import object_text

SIZE_PER_TOKEN = 4

# Every field counts unless it is listed here, so fields that an API adds later are charged too.
_NOT_GENERATED = frozenset(
    {"type", "role", "status", "id", "item_id", "call_id", "signature", "logprobs", "obfuscation", "format"}
    | {"finish_reason", "stop_reason"}
)
_REASONING_COPIES = frozenset({"reasoning", "reasoning_content", "reasoning_details"})
_TOOL_ARGUMENTS = frozenset({"input", "arguments"})
_BASE64_MEDIA = frozenset({"data", "image_url", "partial_image_b64", "result"})


def output_size(value: Any) -> int:
    """The size of the generated text in any JSON value."""
    if type(value) is str:
        # Other scripts need more tokens per byte, so each extra byte of a character counts twice.
        return len(value) if value.isascii() else 2 * len(value.encode()) - len(value)
    if type(value) is not dict:
        return sum(map(output_size, value)) if type(value) is list else 0
    size = reasoning = 0
    for name, item in value.items():
        if not item or name in _NOT_GENERATED:
            continue
        if name in _REASONING_COPIES:  # Some backends send the same text under several names.
            reasoning = max(reasoning, output_size(item))
        elif name in _BASE64_MEDIA:
            size += media_size(item)
        elif name in _TOOL_ARGUMENTS and type(item) is not str:
            size += output_size(object_text(item))
        else:
            size += output_size(item)
    return size + reasoning


def media_size(base64: Any) -> int:
    """Providers bill one token for about 500 base64 characters of an image, and for more of audio."""
    return len(str(base64)) * SIZE_PER_TOKEN // 400 + 1
