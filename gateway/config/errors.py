"""Collects what is wrong with a configuration, so that all of it is told at once."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import TypeAlias

from gateway.core.errors import SetupError

Place: TypeAlias = tuple[str | int, ...]
"""The keys and list indexes that lead to a value."""

_MOST_SHOWN = 100
_MOST_CHOICES = 12


class ConfigError(SetupError):
    """One or more mistakes in the configuration, a line for each."""


class Mistakes:
    def __init__(self, file: str | None) -> None:
        self.file = file
        self.lines: dict[Place, int] = {}
        self.flags: set[Place] = set()
        """The places that the command line has set."""
        self.written: dict[Place, str] = {}
        """The text of values that hold a variable, which is shown instead of what it expands to."""
        self.blanks: set[Place] = set()
        """The keys that nothing follows, not even `null`."""
        self._found: dict[str, int] = {}
        self._spoiled: set[Place] = set()

    def add(self, place: Place, message: str) -> None:
        """Note a mistake, unless it merely follows from an earlier one."""
        if not self.is_spoiled(place):
            self.note(place, message, self._line(place))

    def note(self, place: Place, message: str, line: int | None) -> None:
        where = f"{self.file}:{line}" if line else self.file
        parts = [f"--{place[-1]}"] if place in self.flags else [where, spell(place)]
        text = ": ".join(part for part in (*parts, message) if part)
        self._found[text if text.endswith("?") else f"{text}."] = line or 0

    def add_secretly(self, place: Place, message: str) -> None:
        """For a key that is no valid name. After a slip such as `{key:abc}`, it holds a secret."""
        start = re.match(r"[A-Za-z_-]{0,32}[:=]", str(place[-1]))
        shown = f"{start[0]}..." if start else "..."
        advice = ". A name is followed by a colon and a space" if start else ""
        if not self.is_spoiled(place):
            self.note((*place[:-1], shown), message + advice, self._line(place))

    def spoil(self, place: Place) -> None:
        """Say no more about this place, or anything inside it."""
        self._spoiled.add(place)

    def is_spoiled(self, place: Place) -> bool:
        return any(place[:length] in self._spoiled for length in range(len(place) + 1))

    def quote(self, place: Place, value: object) -> str:
        """A name for a message. Longer text may have swallowed a wrongly indented line with a secret."""
        text = self.written.get(place, str(value))
        return repr(text) if re.fullmatch(r"[\w${}*./:+-]{0,120}", text) else "this"

    def error(self) -> ConfigError:
        found = sorted(self._found, key=self._found.__getitem__)
        if len(found) == 1:
            return ConfigError(found[0])
        rest = [f"... and {len(found) - _MOST_SHOWN} more."] if len(found) > _MOST_SHOWN else []
        title = f"The configuration has {len(found)} mistakes:"
        return ConfigError("\n  ".join([title, *found[:_MOST_SHOWN], *rest]))

    def __bool__(self) -> bool:
        return bool(self._found)

    def _line(self, place: Place) -> int | None:
        while place and place not in self.lines:
            place = place[:-1]
        return self.lines.get(place)


def spell(place: Place) -> str:
    text = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).removeprefix(".")
    return text if text.isprintable() else repr(text)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower_case, n=1)
    return by_lower_case[close[0]] if close else None


def offer(word: str, choices: Iterable[str]) -> str:
    """The end of a message: what may have been meant."""
    names = list(choices)
    if close := nearest(word, names):
        return f". Did you mean {close!r}?"
    more = ", ..." if len(names) > _MOST_CHOICES else ""
    return f". Choose from: {', '.join(names[:_MOST_CHOICES])}{more}" if names else ""
