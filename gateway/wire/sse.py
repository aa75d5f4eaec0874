"""Server-sent events, read and written."""

import codecs

import msgspec

from gateway.wire.frames import Frame, Splitter

HEARTBEAT = b": keep-alive\n\n"

_CR = ord("\r")
_encode = msgspec.json.Encoder().encode


def sse(value: object, event: str | None = None) -> bytes:
    """One event whose data is `value` as JSON."""
    if event is None:
        return b"data: %b\n\n" % _encode(value)
    return b"event: %b\ndata: %b\n\n" % (event.encode(), _encode(value))


class SseFramer:
    """Splits a stream into events. It accepts CR, LF and CRLF, and converts them all to LF."""

    def __init__(self) -> None:
        self._blocks = Splitter(b"\n\n")
        self._after_cr = False

    def feed(self, data: bytes) -> list[Frame]:
        if self._after_cr or _CR in data:
            data = self._to_lf(data)
        return _parse(self._blocks.feed(data))

    def close(self) -> list[Frame]:
        return _parse([self._blocks.rest()])

    def _to_lf(self, data: bytes) -> bytes:
        # A CR ends its line at once, because waiting for a possible LF would delay the event.
        if not data:
            return data
        rest = data.removeprefix(b"\n") if self._after_cr else data
        self._after_cr = data.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _parse(blocks: list[bytes]) -> list[Frame]:
    frames = []
    for block in blocks:
        if block.startswith(b"data: ") and b"\n" not in block:  # Nearly every event is one such line.
            frames.append(Frame(block[6:], "", block + b"\n\n"))
            continue
        block = block.removeprefix(codecs.BOM_UTF8).strip(b"\n")
        event, data = "", []
        for line in block.split(b"\n"):
            name, _, value = line.partition(b":")
            if name == b"data":
                data.append(value.removeprefix(b" "))
            elif name == b"event":
                event = value.strip().decode(errors="replace")
            elif name == b"error":  # This field is not standard, but llama.cpp has reported failures in it.
                event, data = "error", [value]
        if block:
            frames.append(Frame(b"\n".join(data), event, block + b"\n\n"))
    return frames
