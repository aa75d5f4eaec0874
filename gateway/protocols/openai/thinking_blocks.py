"""Signed reasoning in a chat message, for which OpenAI's format has no place of its own.

The field has the name and shape that LiteLLM gave it, which many clients already send back.
"""

from typing import Any

from gateway.core.chat import Reasoning, Signature
from gateway.protocols.fields import Fields
from gateway.protocols.signatures import is_packed, pack, unpack

FIELD = "thinking_blocks"


def write_block(text: str, signature: Signature, redacted: bool) -> dict[str, Any]:
    if redacted:
        return {"type": "redacted_thinking", "data": pack(signature)}
    return {"type": "thinking", "thinking": text, "signature": pack(signature)}


def read_block(block: Fields) -> Reasoning:
    if block.one_of("type", ("thinking", "redacted_thinking")) == "redacted_thinking":
        signature = _read_signature(block.required_text("data"))
        return Reasoning("", signature, redacted=signature is not None)
    return Reasoning(block.text("thinking") or "", _read_signature(block.text("signature")))


def _read_signature(text: str | None) -> Signature | None:
    if not text:
        return None
    # The blocks are Anthropic's invention, so a signature that came by another way is Claude's.
    return unpack(text) if is_packed(text) else Signature("anthropic", text)
