"""An answer of the Responses API that later requests can refer to."""

from msgspec import Struct


class StoredResponse(Struct):
    id: str
    owner: str
    model: str
    """As its request named it."""
    issuer: str | None
    """The replica whose provider stores it too."""
    body: bytes | None = None
    """None where the gateway keeps no copies."""
    conversation: bytes | None = None
    """A JSON list of every item up to the end of this answer. None if only the issuer knows them all."""


class StoredItem(Struct):
    """One item of a stored response's output."""

    id: str
    issuer: str | None
    body: bytes | None
    """None if only the issuer can use it."""
