"""Reading a client's headers."""

from collections.abc import Iterable, Mapping


def to_forward(headers: Mapping[str, str], names: Iterable[str]) -> dict[str, str]:
    """The headers in `names` that the client sent, if safe to forward. Repeated headers are joined."""
    found = {}
    for name in names:
        if name in headers:
            value = ",".join(value for sent, value in headers.items() if sent.lower() == name)
            if value and value.isascii() and value.isprintable():
                found[name] = value
    return found
