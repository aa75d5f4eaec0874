"""The dashboard and the alerts, against a real Prometheus."""

import asyncio
import itertools
import json
import math
import re
import shutil
import subprocess

import aiohttp
import pytest
import yaml

from gateway.telemetry.families import FAMILIES
from tests.support.backend import free_port
from tests.support.gateway import eventually
from tests.support.needs import ROOT, missing
from tests.support.openai_backend import HI, says, usage
from tests.support.scheduling import assistant, system, text
from tests.support.tokenizers import hub_folder

PROMETHEUS = ROOT / "deploy" / "prometheus"
DASHBOARD = json.loads((ROOT / "deploy" / "grafana" / "dashboard.json").read_text())
RULES = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]
KEY = "sk-monitoring-0123456789"


def program(name):
    return shutil.which(name) or missing(f"{name} is not installed")


def promtool(*arguments, input=None):
    done = subprocess.run([program("promtool"), *arguments], input=input, capture_output=True, cwd=PROMETHEUS)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()


def test_the_scrape_configuration_is_valid():
    promtool("check", "config", "prometheus.yml")


def test_every_alert_fires_when_it_should():
    cases = yaml.safe_load((PROMETHEUS / "alerts_test.yml").read_text())["tests"]
    assert [case["name"] for case in cases] == [rule["alert"] for rule in RULES]
    promtool("test", "rules", "alerts_test.yml")


def test_alerts_read_metrics_that_exist():
    read = {name for rule in RULES for name in re.findall(r"\b(?:gateway|gen_ai)_\w+", rule["expr"])}
    assert {name.removesuffix("_bucket") for name in read} <= {family.name for family in FAMILIES}


@pytest.fixture
async def loaded_gateway(backend, gateway, cleanup):
    """The admin port of a gateway that keeps getting good, bad and failing requests."""
    used = usage(9, 3) | {"prompt_tokens_details": {"cached_tokens": 4}}
    healthy, port = await backend(says(used=used)), free_port()
    price = {"input": 1, "output": 2}
    running = await gateway(
        {
            "server": {"admin_port": port, "access_log": False},
            "backends": {
                "healthy": {"type": "openai", "url": healthy.url},
                "limited": {"type": "openai", "url": healthy.url, "max_concurrent": 1},
                "broken": {"type": "openai", "url": (await backend(lambda exchange: exchange.reset())).url},
            },
            "models": {
                "m": {"targets": ["healthy"], "price": price, "tokenizer": str(hub_folder())},
                "queued": {"targets": ["limited"], "balance": "tokens"},
                "failing": {"targets": ["broken"], "attempts": 1},
            },
            "keys": {"team": {"key": KEY, "limits": {"tokens_per_minute": 10_000_000}}},
        }
    )

    async def load():
        for clock in itertools.count():
            messages = [system(f"The time is {clock}. {text('rules', 100)}"), *HI, assistant("Hello"), *HI]
            await asyncio.gather(*(running.chat(KEY, model="queued", messages=messages) for _ in range(4)))
            for fields in {}, {"stream": True}, {"model": "failing"}, {"model": "absent"}:
                await running.chat(KEY, max_tokens=5, **fields)
            await asyncio.sleep(0.05)

    cleanup.callback(asyncio.create_task(load()).cancel)
    return f"127.0.0.1:{port}"


@pytest.fixture
async def query(loaded_gateway, tmp_path, cleanup):
    """Asks a Prometheus that runs the shipped configuration, but scrapes one address and often."""
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "250ms"
    config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [{"targets": [loaded_gateway]}]
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    flags = [f"--web.listen-address={address}", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
    process = await asyncio.create_subprocess_exec(program("prometheus"), *flags, cwd=tmp_path)
    cleanup.push_async_callback(process.wait)
    cleanup.callback(process.kill)
    session = await cleanup.enter_async_context(aiohttp.ClientSession(f"http://{address}"))

    async def ask(expression):
        try:
            async with session.post("/api/v1/query", data={"query": expression}) as response:
                assert response.status in (200, 503), await response.text()
                return (await response.json())["data"]["result"] if response.ok else []
        except aiohttp.ClientConnectionError:
            return []

    return ask


async def test_every_panel_has_data(query, loaded_gateway):
    waiting = [
        (panel["title"], target) for panel in DASHBOARD["panels"] for target in panel.get("targets", [])
    ]
    assert len(waiting) > 20

    async def has_data(target):
        series = await query(re.sub(r"\$__(rate_interval|range)", "1m", target["expr"]))
        legend = set(re.findall(r"{{(\w+)}}", target["legendFormat"]))
        return any(math.isfinite(float(one["value"][1])) and legend <= one["metric"].keys() for one in series)

    async def all_have_data():
        waiting[:] = [(title, target) for title, target in waiting if not await has_data(target)]
        return not waiting

    try:
        await eventually(all_have_data, 60)
    except AssertionError as error:
        error.add_note(f"No data: {[title for title, _ in waiting]}")
        raise
    async with aiohttp.request("GET", f"http://{loaded_gateway}/metrics") as response:
        promtool("check", "metrics", input=await response.read())
