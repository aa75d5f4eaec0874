import os
import re
import threading

import pytest

from gateway.telemetry import log_writer
from gateway.telemetry.log_writer import LogWriter


@pytest.mark.parametrize("blocking", [True, False])
def test_every_line_is_written_whole_and_in_order_or_counted_as_lost(monkeypatch, caplog, blocking):
    monkeypatch.setattr(log_writer, "MAX_QUEUED_BYTES", 100_000)
    monkeypatch.setattr(log_writer, "DRAIN_TIMEOUT", 30)
    reader, writer = os.pipe()
    os.set_blocking(writer, blocking)
    log = LogWriter(writer, "The pipe")
    for number in range(5000):
        log.write(f"{number:099}\n")
    lines = []
    with open(reader) as reading:
        thread = threading.Thread(target=lambda: lines.extend(reading))
        thread.start()
        log.drain()
        os.close(writer)
        thread.join()
    lost = sum(map(int, re.findall(r"The pipe was not read fast enough: (\d+) lines are lost", caplog.text)))
    assert lost > 3000 and lost + len(lines) == 5000
    assert lines == sorted(lines) and {len(line) for line in lines} == {100}


def test_a_closed_pipe_and_text_that_is_not_unicode_raise_nothing(monkeypatch):
    monkeypatch.setattr(log_writer, "DRAIN_TIMEOUT", 30)
    reader, writer = os.pipe()
    log = LogWriter(writer, "The pipe")
    log.write("é\ud800\n")
    assert os.read(reader, 100) == "é\\ud800\n".encode()
    os.close(reader)
    log.write("nobody reads this\n")
    log.drain()
    os.close(writer)
