"""AWS's binary event stream, `application/vnd.amazon.eventstream`.

botocore's parser takes about seven times as long for each event, and copies its buffer on every read.
"""

import struct
from collections.abc import Callable, Iterator
from zlib import crc32

from gateway.core.errors import GatewayError, bad_backend_response
from gateway.wire.frames import MAX_FRAME, Frame

_PRELUDE = 12
_CHECKSUM = 4
_OVERHEAD = _PRELUDE + _CHECKSUM
_MAX_HEADERS = 2**17
_read_prelude = struct.Struct(">III").unpack_from

_BYTES, _STRING = 6, 7
_SIZE_OF_TYPE = {0: 0, 1: 0, 2: 1, 3: 2, 4: 4, 5: 8, 8: 8, 9: 16}


class EventStreamFramer:
    """Yields events. For an exception or error message, it raises `make_error(name, body)`."""

    def __init__(self, make_error: Callable[[str, bytes], GatewayError]) -> None:
        self._make_error = make_error
        self._pending = bytearray()
        self._needed = _PRELUDE
        # Most events repeat the previous event's headers. Not parsing them again halves the cost.
        self._last_headers: bytes | None = None
        self._last_event = ""

    def feed(self, data: bytes) -> Iterator[Frame]:
        if pending := self._pending:
            pending += data
            if len(pending) < self._needed:
                return
            data = bytes(pending)
            pending.clear()
        start, size = 0, len(data)
        self._needed = _PRELUDE
        while size - start >= _PRELUDE:
            length, headers_length, checksum = _read_prelude(data, start)
            if crc32(data[start : start + 8]) != checksum:
                raise _corrupt("a wrong checksum")
            if headers_length > _MAX_HEADERS or not _OVERHEAD + headers_length <= length <= MAX_FRAME:
                raise _corrupt("an impossible length")
            if size - start < length:
                self._needed = length
                break
            yield self._frame(data[start : start + length], _PRELUDE + headers_length)
            start += length
        if start < size:
            pending += data[start:]

    def close(self) -> list[Frame]:
        if self._pending:
            raise bad_backend_response("the stream ended inside an event")
        return []

    def _frame(self, message: bytes, headers_end: int) -> Frame:
        if crc32(message[:-_CHECKSUM]) != int.from_bytes(message[-_CHECKSUM:]):
            raise _corrupt("a wrong checksum")
        headers, payload = message[_PRELUDE:headers_end], message[headers_end:-_CHECKSUM]
        if headers != self._last_headers:
            self._last_event = self._event_type(_string_headers(headers), payload)
            self._last_headers = headers
        return Frame(payload, self._last_event)

    def _event_type(self, headers: dict[str, str], payload: bytes) -> str:
        kind = headers.get(":message-type")
        if kind == "exception":
            raise self._make_error(headers.get(":exception-type", ""), payload)
        if kind == "error":
            raise self._make_error(headers.get(":error-code", ""), headers.get(":error-message", "").encode())
        return headers.get(":event-type", "")


def _string_headers(data: bytes) -> dict[str, str]:
    headers, position = {}, 0
    try:
        while position < len(data):
            name_end = position + 1 + data[position]
            name, kind, start = data[position + 1 : name_end], data[name_end], name_end + 1
            if kind in (_BYTES, _STRING):
                position = start + 2 + int.from_bytes(data[start : start + 2])
            else:
                position = start + _SIZE_OF_TYPE[kind]
            if kind == _STRING:
                headers[name.decode()] = data[start + 2 : position].decode()
    except (LookupError, UnicodeDecodeError):
        raise _corrupt("unreadable headers") from None
    if position > len(data):
        raise _corrupt("unreadable headers")
    return headers


def _corrupt(what: str) -> GatewayError:
    return bad_backend_response(f"an event of its stream has {what}")
