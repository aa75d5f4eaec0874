"""Reads and writes reasoning items. The text goes in `summary`, which clients show and send back."""

from gateway.core.chat import Reasoning, Signature
from gateway.protocols.fields import Fields
from gateway.protocols.signatures import PREFIX, is_packed, pack, unpack
from gateway.protocols.values import Json, new_id
from gateway.wire.json_object import JsonObject

_ID_PREFIX = f"rs_{PREFIX}"
_REDACTED = "redacted_"


def new_reasoning_id() -> str:
    """The id is marked, so that the item can be removed before a relay to OpenAI, which would reject it."""
    return new_id(_ID_PREFIX)


def summary_part(text: str) -> Json:
    return {"type": "summary_text", "text": text}


def write_reasoning(id: str, text: str, signature: Signature | None, redacted: bool) -> Json:
    item = {"id": id, "type": "reasoning", "summary": [summary_part(text)] if text else []}
    if signature:
        item["encrypted_content"] = (_REDACTED if redacted else "") + pack(signature)
    return item


def read_reasoning(item: Fields) -> Reasoning:
    """OpenAI's own encrypted content means nothing to any other backend, and is dropped."""
    parts = item.children("content") or item.children("summary")
    text = "\n\n".join(part.required_text("text") for part in parts)
    encrypted = item.text("encrypted_content") or ""
    signature = unpack(encrypted.removeprefix(_REDACTED))
    return Reasoning(text, signature, signature is not None and encrypted.startswith(_REDACTED))


def is_gateways_reasoning(item: JsonObject) -> bool:
    """Check both marks, because some clients drop the id and others send only the id."""
    encrypted = str(item.get("encrypted_content")).removeprefix(_REDACTED)
    return str(item.get("id")).startswith(_ID_PREFIX) or is_packed(encrypted)
