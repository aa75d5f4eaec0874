"""Makes text from a client or a backend safe to log and to store."""

MAX_STORED_BYTES = 256


def printable(text: str, keep: str = "") -> str:
    """Escape control characters, except those in `keep`, so that nothing acts on them."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)


def for_storage(text: str) -> str:
    """Short enough for an index, and without the characters that PostgreSQL refuses."""
    text = printable(text[:MAX_STORED_BYTES])
    return text.encode()[:MAX_STORED_BYTES].decode(errors="ignore")
