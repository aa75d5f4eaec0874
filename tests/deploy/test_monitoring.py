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

from tests.support.backend import free_port
from tests.support.gateway import eventually
from tests.support.needs import ROOT, missing
from tests.support.openai_backend import HI, fails, says, usage
from tests.support.scheduling import assistant, system, text
from tests.support.tokenizers import hub_folder

PROMETHEUS = ROOT / "deploy" / "prometheus"
DASHBOARD = json.loads((ROOT / "deploy" / "grafana" / "dashboard.json").read_text())
RULES = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]
KEY, LIMITED_KEY = "sk-monitoring-0123456789", "sk-limited-0123456789"
METRIC = r"\b(?:gateway|gen_ai)_\w+"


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


def test_panels_have_ids_and_places_of_their_own():
    panels = DASHBOARD["panels"]
    cells = [
        cell
        for x, y, width, height in (map(panel["gridPos"].get, "xywh") for panel in panels)
        for cell in itertools.product(range(x, x + width), range(y, y + height))
    ]
    assert len(set(cells)) == len(cells)
    assert len({panel["id"] for panel in panels}) == len(panels)


@pytest.fixture
async def loaded_gateway(backend, gateway_process, cleanup):
    """A gateway that keeps getting good, bad and failing requests, and the address of its admin port."""
    used = usage(9, 3) | {"prompt_tokens_details": {"cached_tokens": 4}}
    healthy, port = await backend(says(used=used)), free_port()
    price, one_a_minute = {"input": 1, "output": 2}, {"requests_per_minute": 1}
    collector = await backend(fails(400))
    running = await gateway_process(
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
                "scarce": {"targets": ["healthy"]},
                "failing": {"targets": ["broken"], "attempts": 1},
            },
            "teams": {"search": {}},
            "keys": {
                "app": {"key": KEY, "team": "search", "model_limits": {"scarce": one_a_minute}},
                "limited": {"key": LIMITED_KEY, "limits": one_a_minute},
            },
            "database": "gateway.db",
        },
        env={"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url},
    )

    async def load():
        for clock in itertools.count():
            messages = [system(f"The time is {clock}. {text('rules', 100)}"), *HI, assistant("Hello"), *HI]
            await asyncio.gather(*(running.chat(KEY, model="queued", messages=messages) for _ in range(4)))
            for fields in (
                {},
                {"stream": True},
                {"model": "failing"},
                {"model": "scarce"},
                {"model": "absent"},
            ):
                await running.chat(KEY, max_tokens=5, **fields)
            await running.chat(LIMITED_KEY)
            await asyncio.sleep(0.05)

    cleanup.callback(asyncio.create_task(load()).cancel)
    return running, f"127.0.0.1:{port}"


@pytest.fixture
async def query(loaded_gateway, tmp_path, cleanup):
    """Asks a Prometheus that runs the shipped configuration, but scrapes one address and often."""
    config = yaml.safe_load((PROMETHEUS / "prometheus.yml").read_text())
    config["global"]["scrape_interval"] = "250ms"
    config["rule_files"] = [str(PROMETHEUS / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    _, admin = loaded_gateway
    job["static_configs"] = [{"targets": [admin]}]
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


def panel_queries():
    """Each query, and the labels that its legend shows."""
    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", []):
            expression = re.sub(r"\$__(rate_interval|range)", "1m", target["expr"])
            yield expression, set(re.findall(r"{{(\w+)}}", target["legendFormat"]))


def alert_queries():
    """Each series that an alert reads, and the labels that it groups them by."""
    for rule in RULES:
        for labels, selector in re.findall(
            rf"(?:by \(([^)]*)\) \((?:\w+\()?)?({METRIC}(?:{{.*?}})?)", rule["expr"]
        ):
            yield selector, set(re.findall(r"\w+", labels))


async def test_every_panel_and_alert_has_data(query, loaded_gateway):
    running, admin = loaded_gateway
    running.config_path.write_text("models: [")
    failed_reload = ("gateway_config_last_reload_successful == 0", {"instance"})
    waiting = [*panel_queries(), *alert_queries(), failed_reload]
    assert len(waiting) > 60

    async def has_data(expression, labels):
        series = await query(expression)
        return any(math.isfinite(float(one["value"][1])) and labels <= one["metric"].keys() for one in series)

    async def all_have_data():
        waiting[:] = [each for each in waiting if not await has_data(*each)]
        return not waiting

    try:
        await eventually(all_have_data, 60)
    except AssertionError as error:
        error.add_note(f"No data: {waiting}")
        raise
    for rule in RULES:
        await query(rule["expr"])  # Labels that do not match one to many are an error only on real series.
    async with aiohttp.request("GET", f"http://{admin}/metrics") as response:
        promtool("check", "metrics", input=await response.read())
