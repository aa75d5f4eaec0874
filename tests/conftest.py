import contextlib
import itertools
import os
import socket

import pytest
from hypothesis import settings

from tests.support import engines
from tests.support.backend import FakeBackend, free_port
from tests.support.gateway import Gateway, GatewayProcess, eventually, write_config

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# No SDK may report home or look for a cloud's metadata service.
os.environ.update(HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")


@pytest.fixture
async def cleanup():
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def backend(cleanup):
    """Starts a `FakeBackend`."""

    async def start(handler=None, routes=None, **listen):
        fake = await FakeBackend(handler, routes).start(**listen)
        cleanup.push_async_callback(fake.stop)
        return fake

    return start


@pytest.fixture
def gateway(cleanup, tmp_path):
    """Starts a gateway in this process, on a real socket, from YAML text or its equivalent."""
    from gateway.config.loading import load_config
    from gateway.server.service import Service

    numbers = itertools.count()

    async def start(config):
        path = write_config(tmp_path / f"gateway-{next(numbers)}.yaml", config)
        service = Service(load_config(path, {"port": 0, "access_log": False}))
        cleanup.push_async_callback(service.stop, 0)
        await service.start()
        running = Gateway(f"http://127.0.0.1:{service.port}")
        cleanup.push_async_callback(running.close)
        return running

    return start


@pytest.fixture
def gateway_process(cleanup, tmp_path):
    """Runs `gateway serve` with a configuration, further arguments and environment variables."""

    async def start(config, *arguments, env=None, **options):
        port, path = free_port(), None
        if config is not None:
            path = write_config(tmp_path / f"gateway-{port}.yaml", config)
            arguments = ("--config", str(path), *arguments)
        log = tmp_path / f"{port}.log"
        running = await GatewayProcess.start(port, arguments, env or {}, log, path, **options)
        cleanup.push_async_callback(running.close)
        await eventually(running.is_ready, 100)
        return running

    return start


@pytest.fixture
def addresses(monkeypatch):
    """What the name pods.test resolves to, as a headless service's would."""
    addresses, resolve = ["127.0.0.1"], socket.getaddrinfo

    def headless_service(host, *rest, **options):
        hosts = addresses if host == "pods.test" else [host]
        return [record for each in hosts for record in resolve(each, *rest, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", headless_service)
    return addresses


@pytest.fixture(scope="session")
def llamacpp():
    """The URL of a real llama.cpp that serves `smollm2` to `engines.LLAMACPP_KEY`."""
    with engines.run_llamacpp() as url:
        yield url


@pytest.fixture(scope="session")
def ollama():
    """The URL of a real Ollama that serves `smollm2`."""
    with engines.run_ollama() as url:
        yield url
