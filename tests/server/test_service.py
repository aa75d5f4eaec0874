"""Draining after SIGTERM."""

import asyncio
from pathlib import Path

import pytest

from tests.support.gateway import eventually, one_backend
from tests.support.openai_backend import DONE, HI, says
from tests.support.serving import holds_until, logged, workers_of

STREAM = {"model": "m", "messages": HI, "stream": True}


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize("workers", ["1", "2"])
async def test_sigterm_lets_streams_finish_and_then_exits_cleanly(backend, gateway_process, workers):
    released = asyncio.Event()
    running = await gateway_process(
        one_backend((await backend(holds_until(released))).url), "--workers", workers
    )
    await logged(running, "Models:")
    async with running.session.post("/v1/chat/completions", json=STREAM) as response:
        running.process.terminate()
        await logged(running, "Stopping", int(workers))
        await eventually(lambda: workers == "1" or len(list(filter(is_alive, workers_of(running)))) == 1)
        async with asyncio.timeout(10):
            for _ in range(12):  # The kernel picks a worker's socket for each new connection.
                assert (await running.chat(headers={"connection": "close"})).error["code"] == "shutting_down"
        assert [(await running.get(path)).status for path in ("/ready", "/health")] == [503, 200]
        released.set()
        assert (await response.read()).endswith(DONE)
    assert await running.process.wait() == 0
    assert "Traceback" not in running.log.read_text()


async def test_the_drain_waits_for_a_slow_reader_of_a_large_answer(backend, gateway_process):
    running = await gateway_process(one_backend((await backend(says("x" * 30_000_000))).url))
    async with running.session.post("/v1/chat/completions", json={"messages": HI}) as response:
        running.process.terminate()
        await asyncio.sleep(3)
        assert len(await response.read()) > 30_000_000
    assert await running.process.wait() == 0


async def test_a_stream_that_outlasts_the_drain_ends_with_an_error_event(backend, gateway_process):
    fake = await backend(holds_until(asyncio.Event()))
    running = await gateway_process(one_backend(fake.url, server={"drain": 0.2}))
    async with running.session.post("/v1/chat/completions", json=STREAM) as response:
        running.process.terminate()
        assert (await response.read()).endswith(b'"code":"shutting_down"}}\n\n')
    assert await running.process.wait() == 0
