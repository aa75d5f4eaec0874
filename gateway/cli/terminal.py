"""Prints untrusted text safely on a terminal."""


def printable(text: str, keep: str = "") -> str:
    """Escape control characters, except those in `keep`, so that the terminal does not act on them."""
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)
