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


def substitute(template: str, pattern: str, name: str) -> str:
    """Replace each `*` of `template` by the part of `name` from the pattern's first `*` to its last."""
    if "*" not in template or "*" not in pattern:
        return template
    start, *_, end = pattern.split("*")
    return template.replace("*", name[len(start) : len(name) - len(end)])


def matching(wanted: str, models: Collection[str]) -> list[str]:
    """The models that serve the name `wanted`. For a pattern, those that serve any name matching it."""
    if not is_pattern(wanted) and wanted in models:
        return [wanted]
    # The longest pattern wins, so one that matches every wanted name rules out the shorter ones.
    longest = max((len(name) for name in models if is_pattern(name) and matches(name, wanted)), default=0)
    return [
        name for name in models if _overlap(wanted, name) and (len(name) >= longest or not is_pattern(name))
    ]


def _overlap(one: str, other: str) -> bool:
    """Whether some name matches both."""
    if not (is_pattern(one) and is_pattern(other)):
        return matches(one, other) or matches(other, one)
    # Only the prefixes and suffixes must agree, because the stars can match any middle parts.
    (start, *_, end), (other_start, *_, other_end) = one.split("*"), other.split("*")
    starts_agree = start.startswith(other_start) or other_start.startswith(start)
    return starts_agree and (end.endswith(other_end) or other_end.endswith(end))
