"""Collects a configuration's errors, so that all of them are reported together."""

import re
from collections.abc import Container, Iterable
from difflib import get_close_matches
from typing import TypeAlias

from gateway.core.errors import SetupError

Location: TypeAlias = tuple[str | int, ...]
"""The keys and list indexes that lead to a value."""

_MAX_ERRORS_SHOWN = 100
_MAX_CHOICES_SHOWN = 12


class ConfigError(SetupError):
    """One or more errors in the configuration, each on its own line."""


class ErrorCollector:
    def __init__(self, file: str | None) -> None:
        self.file = file
        self.lines: dict[Location, int] = {}
        self.flags: set[Location] = set()
        """The settings that came from the command line."""
        self.unexpanded: dict[Location, str] = {}
        """The source text of values with variables. Messages show it, since the expansion may be secret."""
        self.blanks: set[Location] = set()
        """The keys that have no value at all, not even `null`."""
        self.first: Location = ()
        """Where the first error is."""
        self._messages: dict[str, int] = {}
        self._suppressed: set[Location] = set()

    def add(self, loc: Location, message: str) -> None:
        """Record an error, unless errors at this location are suppressed."""
        if not self.is_suppressed(loc):
            self.add_at_line(loc, message, self._line(loc))

    def add_at_line(self, loc: Location, message: str, line: int | None) -> None:
        self.first = self.first or loc
        where = f"{self.file}:{line}" if line else self.file
        parts = [f"--{loc[-1]}"] if loc in self.flags else [where, format_location(loc)]
        text = ": ".join(part for part in (*parts, message) if part)
        self._messages[text if text.endswith("?") else f"{text}."] = line or 0

    def add_redacted(self, loc: Location, message: str) -> None:
        """Like `add`, but hides the last key. After a typo such as `{key:abc}`, it contains a secret."""
        start = re.match(r"[A-Za-z_-]{0,32}[:=]", str(loc[-1]))
        shown = f"{start[0]}..." if start else "..."
        advice = ". A name is followed by a colon and a space" if start else ""
        if not self.is_suppressed(loc):
            self.add_at_line((*loc[:-1], shown), message + advice, self._line(loc))

    def suppress(self, loc: Location) -> None:
        """Ignore further errors at or below this location. They would only be effects of the first one."""
        self._suppressed.add(loc)

    def is_suppressed(self, loc: Location) -> bool:
        return any(loc[:length] in self._suppressed for length in range(len(loc) + 1))

    def is_set(self, value: object, loc: Location) -> bool:
        """An invalid value counts as set, so that it is not also reported as missing."""
        return value is not None or self.is_suppressed(loc)

    def has_removed_entries(self, section: str, kept: Container[str] = ()) -> bool:
        """Whether validation removed an entry of this section, so that it only seems to be missing."""
        entries = (loc for loc in self.lines if len(loc) == 2 and loc[0] == section)
        return self.is_suppressed((section,)) or any(name not in kept for _, name in entries)

    def quote(self, loc: Location, value: object) -> str:
        """Quote a value only if it looks like a name. Other text may include a misindented secret."""
        text = self.unexpanded.get(loc, str(value))
        return repr(text) if re.fullmatch(r"[\w${}*./:+-]{0,120}", text) else "this"

    def messages(self) -> list[str]:
        return sorted(self._messages, key=self._messages.__getitem__)

    def to_exception(self) -> ConfigError:
        found = self.messages()
        if len(found) == 1:
            return ConfigError(found[0])
        rest = [f"... and {len(found) - _MAX_ERRORS_SHOWN} more."] if len(found) > _MAX_ERRORS_SHOWN else []
        title = f"The configuration has {len(found)} mistakes:"
        return ConfigError("\n  ".join([title, *found[:_MAX_ERRORS_SHOWN], *rest]))

    def __bool__(self) -> bool:
        return bool(self._messages)

    def _line(self, loc: Location) -> int | None:
        while loc and loc not in self.lines:
            loc = loc[:-1]
        return self.lines.get(loc)


def format_location(loc: Location) -> str:
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in loc).removeprefix(".")
    return text if text.isprintable() else repr(text)


def closest_match(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower_case, n=1)
    return by_lower_case[close[0]] if close else None


def suggestion(word: str, choices: Iterable[str]) -> str:
    """The end of a message: the closest choice, or else the list of choices."""
    names = list(choices)
    if close := closest_match(word, names):
        return f". Did you mean {close!r}?"
    more = ", ..." if len(names) > _MAX_CHOICES_SHOWN else ""
    return f". Choose from: {', '.join(names[:_MAX_CHOICES_SHOWN])}{more}" if names else ""
