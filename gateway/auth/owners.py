"""Who owns a stored response. A later key of the same name is another owner."""

from hashlib import sha256

from gateway.auth.keyring import digest_of
from gateway.auth.keys import Key


def owners(key: Key | None, secret: str | None) -> list[str]:
    """All that this caller is. What it makes now belongs to the first."""
    if key is None:
        return ["anonymous"]
    if key.user is not None or key.id:
        return [f"{key.client}\t{key.id}"]
    # Only its secrets tell a key of the file from an earlier one. During a rotation it has two.
    digests = dict.fromkeys([digest_of(secret or ""), *key.digests])
    return [f"{key.name}\t{sha256(digest.encode()).hexdigest()}" for digest in digests]
