"""The Compose file as Compose reads it, and the Dockerfile's text. No container engine is involved."""

import asyncio
import json
import re
import sys
from pathlib import Path

import pytest
import yaml

from gateway.config.loading import load_config
from gateway.server.supervisor import EXIT_GRACE
from tests.support.deployment import DEPLOY, check_offline, output, run
from tests.support.needs import ROOT

SECRETS = {"GATEWAY_KEY": "sk-compose-0123456789", "GRAFANA_PASSWORD": "a-password"}
CONFIG = DEPLOY / "compose" / "gateway.yaml"
DOCKERFILE = (DEPLOY / "Dockerfile").read_text().replace("\\\n", "")


def compose_config(env):
    return run("docker-compose", "-f", DEPLOY / "compose.yaml", "--env-file", "/dev/null", "config", env=env)


@pytest.fixture(scope="module")
def services():
    return yaml.safe_load(output(compose_config(SECRETS)))["services"]


@pytest.mark.parametrize("name", SECRETS)
def test_no_secret_has_a_default(name):
    done = compose_config(SECRETS | {name: ""})
    assert done.returncode != 0
    assert name in done.stderr


def test_ports_are_published_on_loopback_only(services):
    ports = {
        (port["host_ip"], port["target"]) for each in services.values() for port in each.get("ports", ())
    }
    assert ports == {("127.0.0.1", port) for port in (8080, 9090, 3000, 6006)}


def test_only_the_gateway_can_reach_the_database(services):
    assert list(services["postgres"]["networks"]) == ["database"]
    assert {name for name, each in services.items() if "database" in each["networks"]} == {
        "gateway",
        "postgres",
    }


def test_every_mounted_path_exists(services):
    mounts = [mount for each in services.values() for mount in each["volumes"] if mount["type"] == "bind"]
    assert str(CONFIG.parent) in [mount["source"] for mount in mounts]
    assert all(Path(mount["source"]).exists() and mount["read_only"] for mount in mounts)


def test_the_configuration_is_valid_with_the_services_variables(services):
    check_offline(CONFIG, services["gateway"]["environment"])


def test_the_services_agree_with_the_configuration(services, monkeypatch):
    monkeypatch.setenv("GATEWAY_KEY", SECRETS["GATEWAY_KEY"])
    server = load_config(CONFIG).server
    scrape = yaml.safe_load((DEPLOY / "prometheus" / "prometheus.yml").read_text())["scrape_configs"][0]
    assert scrape["dns_sd_configs"][0]["port"] == server.admin_port
    assert set(scrape["dns_sd_configs"][0]["names"]) <= services.keys()
    assert services["gateway"]["stop_grace_period"] == f"{server.drain + EXIT_GRACE:g}s"


def test_the_build_context_holds_what_the_image_copies():
    copied = {
        name for line in re.findall(r"^COPY (?!--)(.*) \S+$", DOCKERFILE, re.M) for name in line.split()
    }
    assert copied == set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.M))
    assert all((ROOT / name).exists() for name in copied)


@pytest.mark.parametrize(("answer", "status"), [(200, 0), (503, 1)], ids=["ready", "draining"])
async def test_the_health_check_follows_the_status(backend, answer, status):
    server = await backend(routes={"/ready": lambda exchange: exchange.reply({}, answer)})
    *_, code = json.loads(re.search(r"^HEALTHCHECK .* CMD (.*)", DOCKERFILE, re.M)[1])
    code = code.replace("8080", server.url.rpartition(":")[2])
    done = await asyncio.to_thread(run, sys.executable, "-c", code)
    assert (done.returncode, done.stderr) == (status, "")
