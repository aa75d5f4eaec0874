"""Draining, reloading and workers, with `gateway serve` as its own process."""

import asyncio
import os
import signal
from pathlib import Path

import pytest

from tests.support.gateway import eventually, one_backend, several_backends, write_config
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import DONE, HI, chunk, says

STREAM = {"model": "m", "messages": HI, "stream": True}


def holds_until(released):
    async def handler(exchange):
        await exchange.start()
        await exchange.send(chunk(content="Hel"))
        await released.wait()
        await exchange.send(chunk("stop") + DONE)
        await exchange.end()

    return handler


def workers_of(running):
    pid = running.process.pid
    return set(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def logged(running, text, times=1):
    return eventually(lambda: running.log.read_text().count(text) >= times)


async def is_served(running, model, **request):
    return (await running.chat(model=model, **request)).status == 200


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


async def test_a_reload_keeps_streams_and_limits_and_a_bad_file_changes_nothing(backend, gateway_process):
    released = asyncio.Event()
    keys = {"k": {"key": "k-secret", "limits": {"requests_per_minute": 3}}, "free": {"key": "free-secret"}}
    running = await gateway_process(one_backend((await backend(holds_until(released))).url, keys=keys))
    streaming = asyncio.create_task(running.chat("k-secret", stream=True))
    await logged(running, "Models:")

    changed = one_backend((await backend(says())).url, keys=keys, server={"admin_port": 1})
    changed["models"]["new"] = {"targets": ["b"]}
    write_config(running.config_path, changed)
    await eventually(lambda: is_served(running, "new", key="free-secret"))
    await logged(running, "server.admin_port needs a restart")
    released.set()
    assert (await streaming).events[-1] == "[DONE]"
    assert [(await running.chat("k-secret")).status for _ in range(3)] == [200, 200, 429]

    write_config(running.config_path, {**changed, "modles": {}})
    await logged(running, "last good one stays")
    assert await is_served(running, "new", key="free-secret")


async def test_a_reload_switches_authentication_off_only_when_told_to(backend, gateway_process):
    config = one_backend((await backend(says())).url, keys={"k": {"key": "k-secret", "admin": True}})
    running = await gateway_process(config)
    before_keys = running.config_path.read_text().partition("keys:")[0]

    for count, rest in enumerate(["", "keys:\n", "keys: {}\nserver: {workers: 2}\n"]):
        running.config_path.write_text(before_keys + rest)
        running.process.send_signal(signal.SIGHUP)
        await logged(running, "set server.allow_anonymous", count + 1)
        assert [(await running.chat(key)).status for key in (None, "k-secret")] == [401, 200]

    write_config(running.config_path, {**config, "keys": {}, "server": {"allow_anonymous": True}})
    await eventually(lambda: is_served(running, "m"))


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


async def test_a_configmaps_symlink_swap_is_noticed(backend, gateway_process, tmp_path):
    config = one_backend((await backend(says())).url)

    def publish(version, model):
        (tmp_path / version).mkdir()
        write_config(tmp_path / version / "gateway.yaml", {**config, "models": {model: {"targets": ["b"]}}})
        (tmp_path / "..next").symlink_to(version)
        (tmp_path / "..next").replace(tmp_path / "..data")

    publish("..v1", "old")
    (tmp_path / "gateway.yaml").symlink_to("..data/gateway.yaml")
    running = await gateway_process(None, "--config", str(tmp_path / "gateway.yaml"))
    publish("..v2", "new")
    await eventually(lambda: is_served(running, "new"))


async def test_under_load_neither_a_dying_replica_nor_ten_reloads_fail_a_request(backend, gateway_process):
    replicas = [await backend(says()) for _ in range(3)]
    running = await gateway_process(
        several_backends([(each, {}) for each in replicas], server={"access_log": False})
    )
    answers, is_over = [], False

    async def load(stream):
        while not is_over and len(answers) < 20_000:
            answers.append(await running.chat(stream=stream))
            await asyncio.sleep(0.005)

    clients = [asyncio.create_task(load(number % 2 == 0)) for number in range(6)]
    await eventually(lambda: len(replicas[0].requests) > 10)
    await replicas[0].stop()
    for number in range(1, 11):
        before = len(answers)
        running.process.send_signal(signal.SIGHUP)
        await logged(running, "was reloaded", number)
        await eventually(lambda before=before: len(answers) > before + 10)
    is_over = True
    await asyncio.gather(*clients)
    assert {answer.status for answer in answers} == {200}
    # Only a stream that the dying replica had begun may end with an error.
    broken = [answer for answer in answers if b'"error"' in answer.body]
    assert all(each.headers["x-gateway-backend"] == "a" and b"Hel" in each.body for each in broken)
    assert await running.metric("gateway_backend_up", backend="a") == 0


async def test_a_reload_does_not_trust_a_tokenizer_that_disagrees(backend, gateway_process):
    config = one_backend((await backend(says())).url, model={"tokenizer": SMOLLM2})
    running = await gateway_process(config)
    sources = [(await running.chat()).headers["x-gateway-token-source"] for _ in range(3)]
    running.process.send_signal(signal.SIGHUP)
    await logged(running, "was reloaded")
    assert [*sources, (await running.chat()).headers["x-gateway-token-source"]] == ["local"] * 3 + [
        "estimate"
    ]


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
