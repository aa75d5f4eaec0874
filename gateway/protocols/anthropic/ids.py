"""Tool ids and signatures as they stand in a Messages conversation, whichever backend made them."""

import re
from base64 import b64decode, urlsafe_b64encode

from gateway.core.chat import Signature
from gateway.protocols import signatures

UNSIGNED = signatures.MARKER.decode() + "none"
"""Stands for the signature that the API requires, on reasoning that has none. It unpacks to None."""

_VALID_ID = re.compile(r"[A-Za-z0-9_-]+")
_ESCAPED = "gwid1_"


def valid_id(id: str) -> str:
    """An id in the few characters that Anthropic allows. Some models need theirs back, so nothing is lost."""
    if _VALID_ID.fullmatch(id):
        return id
    return _ESCAPED + urlsafe_b64encode(id.encode()).rstrip(b"=").decode()


def write_call_id(id: str, signature: Signature | None) -> str:
    return signatures.call_id_with(valid_id(id), signature)


def read_call_id(text: str) -> tuple[str, Signature | None]:
    id, signature = signatures.split_call_id(text)
    if not id.startswith(_ESCAPED):
        return id, signature
    try:
        return b64decode(id.removeprefix(_ESCAPED) + "==", b"-_").decode(), signature
    except ValueError:
        return id, signature


def write_signature(signature: Signature | None) -> str:
    """Claude's own stay bare, because the next turn may be relayed to Claude."""
    if signature is None:
        return UNSIGNED
    return signature.value if signature.issuer == "anthropic" else signatures.pack(signature)
