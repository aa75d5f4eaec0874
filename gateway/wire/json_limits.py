"""What a client's JSON must keep to before it is parsed: UTF-8, and a bounded structure."""

import codecs
import re
from collections.abc import Iterator
from itertools import accumulate

from gateway.core.errors import invalid_request

MAX_DEPTH = 256
MAX_NODES = 1_000_000
"""Objects, arrays and fields together. Decoding more would stall every other request."""
SLICE = 2**17
"""A large body is read so many bytes at a time, and other threads get their turn in between."""

_ESCAPED_MARK = re.compile(rb'\\[\\"]')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}:'))
_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def check_body(data: bytes) -> None:
    if not data.isascii():
        _check_utf8(data)
    # `replace` finds a byte several times faster than `count` does.
    if len(data) > MAX_NODES or len(data) - len(data.replace(b"{", b"").replace(b"[", b"")) > MAX_DEPTH:
        _check_structure(data)


def _check_utf8(data: bytes) -> None:
    position = 0
    while position < len(data):
        end = position + SLICE
        try:
            position += codecs.utf_8_decode(data[position:end], None, end >= len(data))[1]
        except UnicodeDecodeError as error:
            raise invalid_request(f"The body is not valid UTF-8 (byte {position + error.start}).") from None


def _check_structure(data: bytes) -> None:
    depth = nodes = 0
    for marks in _marks_outside_strings(data):
        nodes += len(marks.translate(None, b"]}"))
        if nodes > MAX_NODES:
            raise invalid_request(f"The body has more than {MAX_NODES} objects, arrays and fields.")
        depths = list(accumulate(map(_DEPTH_CHANGE.__getitem__, marks.translate(None, b":")), initial=depth))
        if max(depths) > MAX_DEPTH:
            raise invalid_request(f"The body is nested too deeply: the limit is {MAX_DEPTH} levels.")
        if (depth := depths[-1]) < 0:
            return  # It is no JSON, as the parser is about to say.


def _marks_outside_strings(data: bytes) -> Iterator[bytes]:
    start, is_in_string = 0, False
    while start < len(data):
        piece = data[start : start + SLICE]
        if (len(piece) - len(piece.rstrip(b"\\"))) % 2:  # It ends inside an escape.
            piece = data[start : start + SLICE + 1]
        start += len(piece)
        runs = _ESCAPED_MARK.sub(b"", piece).translate(None, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
        yield b"".join(runs[is_in_string::2])
        is_in_string ^= len(runs) % 2 == 0
