"""Showing other people's text on a terminal."""


def printable(text: str, keep: str = "") -> str:
    """Control characters are spelled out, so that they show and do nothing."""
    return "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)
