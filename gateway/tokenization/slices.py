"""Encodes a long text in slices, to bound the memory of each call and the time for which it holds the GIL.

A text is cut at the end of a word, and only if the characters around the cut give the same ids either way.
Text with no such place is cut anyway. That can change a few tokens, so its count is only an estimate.
"""

import re
from collections.abc import Callable, Iterator
from itertools import islice

from gateway.core.tokens import Encoded

_CONTEXT = 1024
_CANDIDATES = 8
_WORD_END = re.compile(r"(?<=\w)\W|(?<=>)<")

Encode = Callable[[str], Encoded]


def cut(encode: Encode, text: str, limit: int) -> Iterator[tuple[str, bool]]:
    """Slices of at most `limit` characters, and for each whether the cut after it keeps the ids exact."""
    start, step = 0, limit // 4
    while len(text) - start > limit:
        windows = range(start + step, start + limit + 1, step)
        end = next((at for stop in windows for at in _safe_cuts(encode, text, start, stop, step)), None)
        yield text[start : end or start + limit], end is not None
        start = end or start + limit
    yield text[start:], True


def _safe_cuts(encode: Encode, text: str, start: int, stop: int, width: int) -> Iterator[int]:
    """Tries the first few word ends in the `width` characters up to `stop`, but none close to `start`."""
    for match in islice(_WORD_END.finditer(text, max(stop - width, start + width // 2), stop), _CANDIDATES):
        at = match.start()
        left, right = text[max(start, at - _CONTEXT) : at], text[at : at + _CONTEXT]
        if encode(left).ids + encode(right).ids == encode(left + right).ids:
            yield at
