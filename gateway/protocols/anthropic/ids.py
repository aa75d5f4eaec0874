"""Encodes any backend's tool call ids and signatures for a Messages conversation."""

import re
from base64 import b64decode
from contextlib import suppress

from gateway.core.chat import Signature
from gateway.protocols import signatures

UNSIGNED = signatures.PREFIX + "none"
"""A placeholder for unsigned reasoning, since the API requires a signature. It unpacks to None."""

_VALID_ID = re.compile(r"[A-Za-z0-9_-]+")
_ESCAPED = "gwid1_"


def valid_id(id: str) -> str:
    """Escape an id to the characters that Anthropic allows. It is reversible, as some models need."""
    return id if _VALID_ID.fullmatch(id) else _ESCAPED + signatures.to_base64(id)


def write_call_id(id: str, signature: Signature | None) -> str:
    return signatures.call_id_with(valid_id(id), signature)


def read_call_id(text: str) -> tuple[str, Signature | None]:
    id, signature = signatures.split_call_id(text)
    if id.startswith(_ESCAPED):
        with suppress(ValueError):
            id = b64decode(id.removeprefix(_ESCAPED) + "==", b"-_").decode()
    return id, signature


def write_signature(signature: Signature | None) -> str:
    """Claude's signatures are not packed, because the next turn may be relayed to Claude."""
    if signature is None:
        return UNSIGNED
    return signature.value if signature.issuer == "anthropic" else signatures.pack(signature)
