"""Reloading the configuration of a running gateway."""

import asyncio
import signal

from tests.support.gateway import eventually, one_backend, several_backends, write_config
from tests.support.needs import SMOLLM2
from tests.support.openai_backend import says
from tests.support.serving import holds_until, is_served, logged

RELOAD_SUCCEEDED = "gateway_config_last_reload_successful"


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
    assert await running.metric(RELOAD_SUCCEEDED, "k-secret") == 1
    before_keys = running.config_path.read_text().partition("keys:")[0]

    for count, rest in enumerate(["", "keys:\n", "keys: {}\nserver: {workers: 2}\n"]):
        running.config_path.write_text(before_keys + rest)
        running.process.send_signal(signal.SIGHUP)
        await logged(running, "set server.allow_anonymous", count + 1)
        assert [(await running.chat(key)).status for key in (None, "k-secret")] == [401, 200]
        assert await running.metric(RELOAD_SUCCEEDED, "k-secret") == 0

    write_config(running.config_path, {**config, "keys": {}, "server": {"allow_anonymous": True}})
    await eventually(lambda: is_served(running, "m"))
    assert await running.metric(RELOAD_SUCCEEDED) == 1


async def test_every_worker_reports_a_failed_reload_until_one_succeeds(backend, gateway_process):
    config = one_backend((await backend()).url)
    running = await gateway_process(config, "--workers", "2")
    await logged(running, "Models:")

    async def scraped():
        return set(await asyncio.gather(*(running.metric(RELOAD_SUCCEEDED) for _ in range(12))))

    assert await scraped() == {1}
    unloadable = {**config, "models": {"m": {"tokenizer": "./missing/"}}}
    for count, faulty in enumerate(["models: [broken", unloadable], 1):
        write_config(running.config_path, faulty)
        await logged(running, "last good one stays", 2 * count)
        assert await scraped() == {0}
        write_config(running.config_path, config)
        await logged(running, "was reloaded", 2 * count)
        assert await scraped() == {1}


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
