"""Several workers."""

import asyncio
import os
import signal

from tests.support.gateway import eventually, one_backend, write_config
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import says
from tests.support.serving import logged, workers_of


async def test_a_replaced_worker_keeps_the_keys_that_the_file_has_lost(backend, gateway_process):
    config = one_backend((await backend(says())).url)
    running = await gateway_process(config, "--workers", "2")
    await logged(running, "Models:")
    write_config(running.config_path, {**config, "keys": {"k": {"key": "k-secret"}}})
    await logged(running, "was reloaded", 2)
    write_config(running.config_path, config)
    await logged(running, "set server.allow_anonymous", 2)
    os.kill(min(workers_of(running)), signal.SIGKILL)
    await logged(running, "set server.allow_anonymous", 3)
    assert {(await running.chat(headers={"connection": "close"})).status for _ in range(20)} == {401}


async def test_counters_cover_all_workers_of_one_gateway_and_survive_a_death(backend, gateway_process):
    config = one_backend((await backend(says())).url)
    running, neighbour = (
        await gateway_process(config, "--workers", "4"),
        await gateway_process(config, "--workers", "2"),
    )
    await logged(running, "Models:")

    async def burst_brings_the_total_to(total):
        answers = await asyncio.gather(*(running.chat(headers={"connection": "close"}) for _ in range(40)))
        assert {answer.status for answer in answers} == {200}
        assert await running.metric("gateway_requests_total") == total

    await burst_brings_the_total_to(40)
    assert await neighbour.metric("gateway_requests_total") == 0

    # The replacement must start from the last good configuration.
    write_config(running.config_path, "models: [broken")
    before = workers_of(running)
    os.kill(min(before), signal.SIGKILL)
    await eventually(lambda: len(workers_of(running) - before) == 1)
    await burst_brings_the_total_to(80)
    assert len(workers_of(running)) == 4


async def test_a_replaced_worker_follows_a_rollback_of_the_file(backend, gateway_process):
    config = one_backend((await backend(says())).url, keys={"k": {"key": "k-secret"}})
    running = await gateway_process(config, "--workers", "2")
    await logged(running, "Models:")
    write_config(running.config_path, {**config, "keys": {"guest": {"key": "guest-secret"}}})
    await logged(running, "was reloaded", 2)
    before = workers_of(running)
    os.kill(min(before), signal.SIGKILL)
    await eventually(lambda: workers_of(running) - before)
    write_config(running.config_path, config)

    async def every_worker_refuses_the_guest():
        answers = [await running.chat("guest-secret", {"connection": "close"}) for _ in range(20)]
        return {answer.status for answer in answers} == {401}

    await eventually(every_worker_refuses_the_guest)


async def test_a_worker_that_cannot_restart_refuses_rather_than_hangs(backend, gateway_process, tmp_path):
    (tmp_path / "t.jinja").write_text("{{ messages }}")
    model = {"tokenizer": SMOLLM2, "chat_template": "t.jinja"}
    running = await gateway_process(one_backend((await backend(says())).url, model=model), "--workers", "2")
    await logged(running, "Models:")
    (tmp_path / "t.jinja").unlink()
    os.kill(min(workers_of(running)), signal.SIGKILL)
    await logged(running, "being replaced")
    asking = (running.chat(headers={"connection": "close"}) for _ in range(20))
    answers = await asyncio.wait_for(asyncio.gather(*asking, return_exceptions=True), 25)
    # One that arrives as the worker exits has its connection closed, which is a refusal too.
    assert {getattr(answer, "status", 503) for answer in answers} == {200, 503}
    await logged(running, "could not start")


async def test_workers_stop_when_their_supervisor_is_killed(backend, gateway_process):
    running = await gateway_process(one_backend((await backend()).url), "--workers", "2")
    await logged(running, "Models:")
    running.process.kill()
    await logged(running, "Stopping", 2)
