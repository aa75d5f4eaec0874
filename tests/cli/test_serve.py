"""`gateway serve` with its output on a pipe that nobody reads."""

import asyncio
import contextlib
import os
import signal
from functools import partial

import pytest

from tests.support.gateway import eventually, one_backend, write_config
from tests.support.openai_backend import says
from tests.support.serving import is_served

NOISY_LIBRARY = """
import asyncio, logging, signal, warnings

def make_noise(*_):
    logging.getLogger("library").error("from a library")
    asyncio.get_running_loop().call_exception_handler({"message": "from asyncio"})
    warnings.warn("from a warning")
    print("from print", flush=True)

signal.signal(signal.SIGUSR1, make_noise)
"""


@pytest.fixture
def full_pipe():
    reader, writer = os.pipe()
    os.set_blocking(reader, False)
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"\n" * 4096)
    os.set_blocking(writer, True)
    with open(reader, "rb", buffering=0) as reading, open(writer, "wb") as writing:
        yield reading, writing


@pytest.mark.parametrize("workers", ["1", "2"])
async def test_a_full_pipe_holds_up_no_request_reload_or_exit(backend, gateway_process, full_pipe, workers):
    config = one_backend((await backend(says())).url)
    async with asyncio.timeout(60):
        running = await gateway_process(config, "--workers", workers, output=full_pipe[1])
        for name in ("second", "third"):
            write_config(running.config_path, {**config, "models": {name: {"targets": ["b"]}}})
            running.process.send_signal(signal.SIGHUP)
            await eventually(partial(is_served, running, name))
        running.process.terminate()
        assert await running.process.wait() == 0


async def test_every_kind_of_output_waits_for_its_reader(backend, gateway_process, full_pipe, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(NOISY_LIBRARY)
    config = one_backend((await backend(says())).url)
    async with asyncio.timeout(60):
        running = await gateway_process(config, env={"PYTHONPATH": str(tmp_path)}, output=full_pipe[1])
        running.process.send_signal(signal.SIGUSR1)
        assert [(await running.chat()).status for _ in range(3)] == [200] * 3
    read = bytearray()

    def has_all_arrived():
        read.extend(full_pipe[0].read(2**16) or b"")
        noise = (b"from a library", b"from asyncio", b"from a warning", b"from print")
        return all(text in read for text in noise) and read.count(b'"status":200') == 3

    await eventually(has_all_arrived)
