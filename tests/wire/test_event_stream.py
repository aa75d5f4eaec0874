import struct
import zlib

import pytest
from botocore.eventstream import EventStreamBuffer
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.errors import GatewayError
from gateway.wire.event_stream import EventStreamFramer
from tests.support.bedrock_backend import frame

# One header of each type that is not a string.
OTHER_HEADERS = b"".join(
    b"\x01" + bytes([97 + kind, kind]) + value
    for kind, value in {0: b"", 1: b"", 2: b"1", 3: b"22", 4: b"4444", 5: bytes(8), 6: b"\0\1\xff"}.items()
) + (b"\x01t\x08" + bytes(8) + b"\x01u\x09" + bytes(16))


def event(name="chunk", payload=b"{}", raw_headers=b""):
    return frame({":event-type": name, ":message-type": "event"}, payload, raw_headers)


def read(*pieces):
    """The events, and the error that ended them."""
    framer, events = EventStreamFramer(lambda name, body: GatewayError(500, f"{name} {body.decode()}")), []
    try:
        for piece in pieces:
            for item in framer.feed(piece):
                events.append((item.event, item.data))
        framer.close()
    except GatewayError as error:
        return events, error
    return events, None


@given(
    st.lists(
        st.tuples(st.sampled_from(["a", "bb"]), st.binary(max_size=60), st.sampled_from([b"", OTHER_HEADERS]))
    ),
    st.lists(st.integers(0, 1000)),
)
def test_any_split_gives_what_botocore_reads(events, cuts):
    data, cuts = b"".join(event(*item) for item in events), sorted(cuts)
    reference = EventStreamBuffer()
    reference.add_data(data)
    expected = [(message.headers[":event-type"], message.payload) for message in reference]

    assert len(expected) == len(events)
    assert read(*(data[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True))) == (expected, None)


def test_damage_to_any_byte_is_an_error_after_the_events_before_it():
    for position in range(len(event())):
        damaged = bytearray(event())
        damaged[position] ^= 0x10
        events, error = read(event("good") + damaged + event("late"))
        assert events == [("good", b"{}")]
        assert error.code == "bad_backend_response" and "checksum" in error.message


@pytest.mark.parametrize(("length", "headers_length"), [(0, 0), (2**31, 0), (20, 5), (2**20, 2**19)])
def test_an_impossible_length_is_refused_before_it_is_waited_for(length, headers_length):
    prelude = struct.pack(">II", length, headers_length)
    assert "impossible length" in read(prelude + struct.pack(">I", zlib.crc32(prelude)))[1].message


@pytest.mark.parametrize("headers", [b"\x09a", b"\x01a\x63", b"\x01a\x07\x00\x09x", b"\x01a\x07\x00\x01\xff"])
def test_unreadable_headers_are_an_error(headers):
    assert "unreadable headers" in read(frame({}, b"{}", headers))[1].message


def test_a_stream_may_not_end_inside_an_event():
    assert "inside an event" in read(event()[:-1])[1].message


def test_exceptions_and_errors_are_raised_with_their_names():
    exception = frame({":message-type": "exception", ":exception-type": "throttlingException"}, b"slow")
    error = frame({":message-type": "error", ":error-code": "InternalFailure", ":error-message": "oh"}, b"")
    assert read(exception)[1].message == "throttlingException slow"
    assert read(error)[1].message == "InternalFailure oh"
