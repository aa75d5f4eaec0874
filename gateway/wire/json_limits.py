"""Checks on a client's JSON before it is parsed: it must be UTF-8, and its structure is bounded."""

import codecs
import re
from collections.abc import Iterator
from itertools import accumulate

from gateway.core.errors import invalid_request

MAX_DEPTH = 256
MAX_NODES = 1_000_000
"""Objects, arrays and fields together. Decoding more would stall every other request."""
MAX_VALUES = 4_000_000
"""Numbers and strings too. A prompt of ids for the largest context windows has half as many."""
SLICE = 2**17
"""A large body is read in slices of this size, so that other threads can run in between."""

_ESCAPED_MARK = re.compile(rb'\\[\\"]')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}:,'))
_DEPTH_CHANGE = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}


def check_body(data: bytes) -> int:
    """Returns about how many values it has, or 0 for a body that is too small for that to matter."""
    if not data.isascii():
        _check_utf8(data)
    # `replace` finds a byte several times faster than `count` does.
    if len(data) > MAX_NODES or len(data) - len(data.replace(b"{", b"").replace(b"[", b"")) > MAX_DEPTH:
        return _check_structure(data)
    return 0


def _check_utf8(data: bytes) -> None:
    position = 0
    while position < len(data):
        end = position + SLICE
        try:
            position += codecs.utf_8_decode(data[position:end], None, end >= len(data))[1]
        except UnicodeDecodeError as error:
            raise invalid_request(f"The body is not valid UTF-8 (byte {position + error.start}).") from None


def _check_structure(data: bytes) -> int:
    depth = nodes = values = 0
    for marks in _marks_outside_strings(data):
        nodes += len(marks.translate(None, b"]},"))
        values += marks.count(b",")
        if nodes > MAX_NODES:
            raise invalid_request(f"The body has more than {MAX_NODES} objects, arrays and fields.")
        if values > MAX_VALUES:
            raise invalid_request(f"The body has more than {MAX_VALUES} values.")
        depths = list(accumulate(map(_DEPTH_CHANGE.__getitem__, marks.translate(None, b":,")), initial=depth))
        if max(depths) > MAX_DEPTH:
            raise invalid_request(f"The body is nested too deeply: the limit is {MAX_DEPTH} levels.")
        if (depth := depths[-1]) < 0:
            break  # It is not JSON, which the parser will report.
    return nodes + values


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
