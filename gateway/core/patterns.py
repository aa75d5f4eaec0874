"""Model name patterns, in which `*` stands for any run of characters."""

from collections.abc import Collection


def is_pattern(name: str) -> bool:
    return "*" in name


def best_match(patterns: Collection[str], name: str) -> str | None:
    """An exact name beats a pattern, and a longer pattern beats a shorter."""
    if name in patterns:
        return name
    return max((pattern for pattern in patterns if matches(pattern, name)), key=len, default=None)


def matches(pattern: str, name: str) -> bool:
    # A regular expression could backtrack for a long time on a name that a client chose.
    if "*" not in pattern:
        return pattern == name
    first, *middle, last = pattern.split("*")
    position, end = len(first), len(name) - len(last)
    if position > end or not name.startswith(first) or not name.endswith(last):
        return False
    for piece in middle:
        position = name.find(piece, position, end)
        if position < 0:
            return False
        position += len(piece)
    return True
