"""Signed reasoning in a chat message, for which OpenAI's format has no place of its own.

The field has the name and shape that LiteLLM gave it, which many clients already send back.
`after_calls` is added here: Claude may think between calls, and wants its blocks back in their places.
"""

from gateway.core.chat import Reasoning, Signature
from gateway.protocols.fields import Fields
from gateway.protocols.signatures import pack, read_thinking_signature
from gateway.protocols.values import Json

FIELD = "thinking_blocks"
_AFTER_CALLS = "after_calls"


def write_block(text: str, signature: Signature, redacted: bool, after_calls: int) -> Json:
    place = {_AFTER_CALLS: after_calls} if after_calls else {}
    if redacted:
        return {"type": "redacted_thinking", "data": pack(signature), **place}
    return {"type": "thinking", "thinking": text, "signature": pack(signature), **place}


def calls_before(block: Fields) -> int:
    return block.integer(_AFTER_CALLS) or 0


def read_block(block: Fields) -> Reasoning:
    if block.one_of("type", ("thinking", "redacted_thinking")) == "redacted_thinking":
        signature = read_thinking_signature(block.required_text("data"))
        return Reasoning("", signature, redacted=signature is not None)
    return Reasoning(block.text("thinking") or "", read_thinking_signature(block.text("signature")))
