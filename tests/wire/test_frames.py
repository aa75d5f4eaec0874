import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.core.errors import GatewayError
from gateway.wire import frames
from gateway.wire.frames import LineFramer
from gateway.wire.sse import SseFramer

lines = st.text(st.characters(codec="utf-8", exclude_characters="\r\n\ufeff"), min_size=1)


def read(framer, data, cuts):
    cuts = sorted(cut % (len(data) + 1) for cut in cuts)
    pieces = [data[start:end] for start, end in zip([0, *cuts], [*cuts, len(data)], strict=True)]
    return [frame for piece in pieces for frame in framer.feed(piece)]


@given(
    events=st.lists(st.tuples(st.sampled_from(["", "ping"]), st.lists(lines, min_size=1, max_size=3))),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    cuts=st.lists(st.integers(0, 400)),
)
def test_sse_events_are_whole_and_prompt_however_they_are_split(events, newline, cuts):
    text = "".join(
        (f"event:{name}\n" if name else "") + "".join(f"data: {line}\n" for line in data) + "\n"
        for name, data in events
    )
    found = read(SseFramer(), text.replace("\n", newline).encode(), cuts)
    assert [(frame.event, frame.data.decode().split("\n")) for frame in found] == events
    assert b"".join(frame.raw for frame in found) == text.encode()


@given(
    data=st.lists(st.sampled_from([b"\n", b"\r", b"data:", b" ", b"x", b":"])),
    cuts=st.lists(st.integers(0, 99)),
)
def test_any_bytes_frame_the_same_however_they_are_split(data, cuts):
    for kind in (SseFramer, LineFramer):
        whole, split = kind(), kind()
        expected = whole.feed(b"".join(data)) + whole.close()
        assert read(split, b"".join(data), cuts) + split.close() == expected


def test_an_endless_event_meets_a_limit(monkeypatch):
    monkeypatch.setattr(frames, "MAX_FRAME", 100)
    with pytest.raises(GatewayError, match="larger than"):
        read(SseFramer(), b"data: " + b"x" * 200, range(200))
