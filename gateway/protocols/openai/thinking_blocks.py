"""Signed reasoning in a chat message, for which OpenAI's format has no place of its own.

The field has the name and shape that LiteLLM gave it, which many clients already send back.
"""

from gateway.core.chat import Reasoning, Signature
from gateway.protocols.fields import Fields
from gateway.protocols.signatures import pack, read_thinking_signature
from gateway.protocols.values import Json

FIELD = "thinking_blocks"


def write_block(text: str, signature: Signature, redacted: bool) -> Json:
    if redacted:
        return {"type": "redacted_thinking", "data": pack(signature)}
    return {"type": "thinking", "thinking": text, "signature": pack(signature)}


def read_block(block: Fields) -> Reasoning:
    if block.one_of("type", ("thinking", "redacted_thinking")) == "redacted_thinking":
        signature = read_thinking_signature(block.required_text("data"))
        return Reasoning("", signature, redacted=signature is not None)
    return Reasoning(block.text("thinking") or "", read_thinking_signature(block.text("signature")))
