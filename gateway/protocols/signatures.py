"""Packs reasoning signatures into opaque text, which the client sends back on its next turn.

The text names its issuer, and uses only characters that every API allows in an id.
"""

from base64 import b64decode, urlsafe_b64encode
from typing import Any, get_args

import msgspec

from gateway.core.chat import Issuer, Signature
from gateway.protocols.values import hashed

PREFIX = "gwsig1_"
MARKER = PREFIX.encode()
"""A body without these bytes contains no packed signature."""

_ISSUERS: dict[str, Issuer] = {name: name for name in get_args(Issuer)}


def pack(signature: Signature) -> str:
    return f"{PREFIX}{signature.issuer}_{to_base64(signature.value)}"


def to_base64(text: str) -> str:
    """URL-safe and unpadded, so that it is valid in an id."""
    return urlsafe_b64encode(text.encode()).rstrip(b"=").decode()


def is_packed(text: object) -> bool:
    return isinstance(text, str) and text.startswith(PREFIX)


def unpack(text: str) -> Signature | None:
    """Returns None if the text was not made by `pack`, or is damaged."""
    if not is_packed(text):
        return None
    issuer, _, value = text.removeprefix(PREFIX).partition("_")
    try:
        padded = value + "=" * (-len(value) % 4)
        return Signature(_ISSUERS[issuer], b64decode(padded, b"-_", validate=True).decode())
    except (KeyError, ValueError):
        return None


def read_thinking_signature(text: str | None) -> Signature | None:
    """Thinking blocks come from Anthropic's API, so a signature that is not packed is Claude's."""
    if not text:
        return None
    return unpack(text) if is_packed(text) else Signature("anthropic", text)


def model_signature(issuer: Issuer, model: str, value: object) -> Signature:
    """Wrap JSON that must go back to one model only. Other models of the same API would refuse it."""
    return Signature(issuer, _tag(model) + msgspec.json.encode(value).decode())


def read_model_signature(signature: Signature | None, issuer: Issuer, model: str) -> Any:
    """The JSON, or None if the signature is another model's or is damaged."""
    if signature is None or signature.issuer != issuer or not signature.value.startswith(tag := _tag(model)):
        return None
    try:
        return msgspec.json.decode(signature.value.removeprefix(tag))
    except msgspec.DecodeError:
        return None


def _tag(model: str) -> str:
    return hashed(model)[:8]


def call_id_with(id: str, signature: Signature | None) -> str:
    """Append the signature to the call's id, the only field that every client sends back."""
    return id if signature is None else f"{id}_{pack(signature)}"


def split_call_id(id: str) -> tuple[str, Signature | None]:
    plain, found, rest = id.partition(f"_{PREFIX}")
    return plain, unpack(PREFIX + rest) if found else None
