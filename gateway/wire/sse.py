"""Server-sent events, read and written."""

import codecs

import msgspec

from gateway.wire.frames import Frame, Splitter

HEARTBEAT = b": keep-alive\n\n"

_LF, _CR = b"\n\r"
_encode = msgspec.json.Encoder().encode


def sse(value: object, event: str | None = None) -> bytes:
    """One event whose data is `value` as JSON."""
    if event is None:
        return b"data: %b\n\n" % _encode(value)
    return b"event: %b\ndata: %b\n\n" % (event.encode(), _encode(value))


class SseFramer:
    """Reads any line ending that the standard allows. Frames come out with LF."""

    __slots__ = ("_after_cr", "_blocks")

    def __init__(self) -> None:
        self._blocks = Splitter(b"\n\n")
        self._after_cr = False

    def feed(self, data: bytes) -> list[Frame]:
        if self._after_cr or _CR in data:
            data = self._to_lf(data)
        # Nearly every read of a live stream is one whole event of one line.
        is_one_line = data.find(_LF) == len(data) - 2 and data[-2:] == b"\n\n"
        if is_one_line and data[:6] == b"data: " and not self._blocks.pending:
            return [Frame(data[6:-2], "", data)]
        frames = []
        for block in self._blocks.feed(data):
            if block[:6] == b"data: " and _LF not in block:
                frames.append(Frame(block[6:], "", block + b"\n\n"))
            else:
                frames += _parse(block)
        return frames

    def close(self) -> list[Frame]:
        return _parse(self._blocks.rest())

    def _to_lf(self, data: bytes) -> bytes:
        # A CR ends its line at once; waiting to see whether LF follows would delay the event.
        if not data:
            return data
        rest = data.removeprefix(b"\n") if self._after_cr else data
        self._after_cr = data.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _parse(block: bytes) -> list[Frame]:
    block = block.removeprefix(codecs.BOM_UTF8).strip(b"\n")
    if not block:
        return []
    event, data = b"", []
    for line in block.split(b"\n"):
        name, _, value = line.partition(b":")
        if name == b"data":
            data.append(value.removeprefix(b" "))
        elif name == b"event":
            event = value.strip()
        elif name == b"error":  # No field of the standard, but llama.cpp has reported failures in it.
            event, data = name, [value]
    return [Frame(b"\n".join(data), event.decode(errors="replace"), block + b"\n\n")]
