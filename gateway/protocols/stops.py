"""Ends an answer at a stop sequence, for a model that takes none.

The backend's answer is still read to its end, because only then does it report the tokens that it bills.
"""

from collections.abc import Iterable, Iterator, Sequence

from gateway.core.errors import unsupported
from gateway.core.events import Event, Finish, TextDelta

MAX_STOPS = 64
MAX_LENGTH = 1024


def checked_stops(stops: Sequence[str]) -> tuple[str, ...]:
    if len(stops) > MAX_STOPS or any(len(stop) > MAX_LENGTH for stop in stops):
        message = f"For this model there may be {MAX_STOPS} stop sequences of {MAX_LENGTH} characters each."
        raise unsupported(message, "stop")
    return tuple(filter(None, stops))


class StopCutter:
    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self._held = ""
        """The end of the text so far, which may be the start of a stop sequence."""
        self._matched: str | None = None

    def cut(self, events: Iterable[Event]) -> Iterator[Event]:
        for event in events:
            if self._matched is not None:
                if isinstance(event, Finish):
                    yield Finish("stop", self._matched, event.usage)
            elif isinstance(event, TextDelta):
                if text := self._release(self._held + event.text):
                    yield TextDelta(text)
            else:
                if self._held:
                    yield TextDelta(self._held)
                self._held = ""
                yield event

    def _release(self, text: str) -> str:
        """The stop sequence that ends first wins, so the result does not depend on how the text is split."""
        found = [(start + len(stop), start, stop) for stop in self._stops if (start := text.find(stop)) >= 0]
        if found:
            _, end, self._matched = min(found)
        else:
            end = min(_start_of_partial(text, stop) for stop in self._stops)
        self._held = text[end:]
        return text[:end]


def _start_of_partial(text: str, stop: str) -> int:
    start = text.find(stop[0], max(len(text) - len(stop) + 1, 0))
    while start >= 0 and not stop.startswith(text[start:]):
        start = text.find(stop[0], start + 1)
    return len(text) if start < 0 else start
