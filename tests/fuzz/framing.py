"""The framers, against plain references, however the bytes are cut."""

import codecs
import re

from gateway.core.errors import GatewayError
from gateway.protocols.bedrock.errors import stream_error
from gateway.wire.event_stream import EventStreamFramer
from gateway.wire.frames import LineFramer
from gateway.wire.sse import SseFramer
from tests.fuzz.mutation import pieces
from tests.fuzz.target import BytesTarget
from tests.support import bedrock_backend as aws


def frames_of(framer, reads):
    """The frames, and then the message of the error that ended them, if one did."""
    found = []
    try:
        for read in reads:
            for frame in framer.feed(read):
                found.append(frame)
        found += framer.close()
    except GatewayError as error:
        found.append(error.message)
    return found


def sse_events(data):
    """By the HTML standard, except for llama.cpp's `error` field, and that the stream's end ends an event."""
    events, name, lines = [], b"", []
    for line in [*re.split(rb"\r\n|\r|\n", data.removeprefix(codecs.BOM_UTF8)), b""]:
        field, _, value = line.partition(b":")
        if field == b"data":
            lines.append(value.removeprefix(b" "))
        elif field == b"event":
            name = value.strip()
        elif field == b"error":
            name, lines = field, [value]
        elif not line:
            if joined := b"\n".join(lines):
                events.append((name.decode(errors="replace"), joined))
            name, lines = b"", []
    return events


def check_sse(data, random):
    frames = frames_of(SseFramer(), [data])
    assert frames == frames_of(SseFramer(), pieces(data, random))
    if data.find(codecs.BOM_UTF8, 1) < 0:  # The framer forgives a mark before any event.
        events = [(frame.event, frame.data) for frame in frames if frame.data]
        assert events == sse_events(data) == sse_events(b"".join(frame.raw for frame in frames))


def check_lines(data, random):
    frames = frames_of(LineFramer(), pieces(data, random))
    assert [frame.data for frame in frames] == [line.strip() for line in data.split(b"\n")]


def check_event_stream(data, random):
    """As it is, and as headers and a payload under right checksums, which no mutation would find."""
    headers, _, payload = data.partition(b"|")
    for stream in (data, aws.frame({}, payload, headers) * 2):
        whole = frames_of(EventStreamFramer(stream_error), [stream])
        assert whole == frames_of(EventStreamFramer(stream_error), pieces(stream, random))
    assert len(whole) == 1 if isinstance(whole[0], str) else [f.data for f in whole] == [payload] * 2


def _unwrapped(message):
    headers_end = 12 + int.from_bytes(message[4:8])
    return message[12:headers_end] + b"|" + message[headers_end:-4]


_MESSAGES = [
    aws.frame({":event-type": "chunk", ":message-type": "event"}, b"{}", b"\x01a\x00\x01b\x04\0\0\0\x07"),
    aws.exception("modelStreamErrorException", "Busy", originalStatusCode=429),
    aws.frame({":message-type": "error", ":error-code": "Internal", ":error-message": "Broke"}, b""),
]

SSE = BytesTarget(
    check_sse,
    [
        b'data: {"a":1}\n\nerror: {}\n\ndata: [DONE]\n\n',
        b"\xef\xbb\xbfevent: ping\r\ndata: a\r\ndata:b\r\n\r\n: comment\r\rid: 1\ndata\n\n\ndata: cut",
    ],
)
LINES = BytesTarget(check_lines, [b'{"a":1}\n\n {"b":2}\r\n{"c"'])
EVENT_STREAM = BytesTarget(check_event_stream, [b"".join(_MESSAGES), *map(_unwrapped, _MESSAGES)])
