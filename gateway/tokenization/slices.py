"""Encoding megabytes of text in slices, since the library keeps the interpreter while it converts a text."""

import re
from collections.abc import Callable, Iterator

from gateway.tokenization.base import Encoded

SLICE = 2**19
"""Characters."""
_CONTEXT = 1024
_END_OF_WORD = re.compile(r"(?<=[^\W\d])[ \n。，]")


class SlicedEncoding:
    def __init__(
        self, encode: Callable[[str], Encoded], text: str, frame: tuple[list[int], list[int]]
    ) -> None:
        """`encode` adds no special tokens. `frame` has those that go before and after the whole."""
        self._slices = [encode(piece) for piece in _cut(encode, text)]
        self._before, self._after = frame

    def __len__(self) -> int:
        return len(self._before) + sum(map(len, self._slices)) + len(self._after)

    @property
    def ids(self) -> list[int]:
        ids = list(self._before)
        for each in self._slices:
            ids += each.ids
        ids += self._after
        return ids


def _cut(encode: Callable[[str], Encoded], text: str) -> Iterator[str]:
    """Only after a word, and only where the text around it is seen to encode the same, cut or whole."""
    start = 0
    for near in range(SLICE, len(text) - _CONTEXT, SLICE):
        if end := _END_OF_WORD.search(text, near, near + _CONTEXT):
            at = end.start()
            left, right = text[max(start, at - _CONTEXT) : at], text[at : at + _CONTEXT]
            if at > start and encode(left).ids + encode(right).ids == encode(left + right).ids:
                yield text[start:at]
                start = at
    yield text[start:]
