from hypothesis import given
from hypothesis import strategies as st

from gateway.telemetry.trace import MAX_BODY, OutputBuffer
from tests.support.openai_backend import chunks


def buffer_of(pieces):
    output = OutputBuffer()
    for piece in pieces:
        output.add(piece)
    return output


def test_an_endless_stream_is_not_kept():
    assert len(bytes(buffer_of([bytes(100_000)] * (3 * MAX_BODY // 100_000)))) == MAX_BODY


def test_a_long_stream_takes_little_memory():
    events = chunks([f" word{number}" for number in range(5000)])
    output = buffer_of(events)
    assert bytes(output) == b"".join(events)
    assert output.memory_size < sum(map(len, events)) / 8


@given(st.lists(st.tuples(st.binary(max_size=9), st.sampled_from([1, 700, 9000, 200_000])), max_size=12))
def test_output_is_kept_whole_up_to_its_bound(runs):
    pieces = [unit * times for unit, times in runs]
    output, sent = buffer_of(pieces), b"".join(pieces)
    assert (bytes(output), output.bytes_sent) == (sent[:MAX_BODY], len(sent))
