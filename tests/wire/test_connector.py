import asyncio
import errno
import os
import resource
import socket
from contextlib import contextmanager

import pytest

from gateway.wire import connector
from tests.support.gateway import eventually, one_backend
from tests.support.http_client import failure, fetch, post
from tests.support.openai_backend import completion


@contextmanager
def no_file_descriptors():
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


async def test_a_backend_whose_dns_hangs_does_not_affect_another(backend, gateway, resolver):
    fake = await backend(completion())
    config = one_backend(f"http://fine.test:{fake.port}")
    config["backends"]["dead"] = {
        "type": "openai",
        "url": f"http://hangs.test:{fake.port}",
        "timeouts": {"connect": 100},
    }
    config["models"]["dead"] = {"targets": ["dead"]}
    running = await gateway(config)
    waiting = [asyncio.create_task(running.chat(model="dead")) for _ in range(50)]
    await eventually(lambda: "hangs.test" in resolver.asked)
    assert {answer.status for answer in await asyncio.gather(*(running.chat() for _ in range(20)))} == {200}
    assert resolver.asked.count("hangs.test") == 1
    resolver.recover.set()
    assert {answer.status for answer in await asyncio.gather(*waiting)} == {200}


async def test_the_connect_timeout_covers_dns(client, resolver):
    error = await failure(client, post(1, host="hangs.test", connect=0.05))
    assert (error.status, error.fault) == (504, "connect")


async def test_addresses_that_refuse_or_stay_silent_are_skipped(client, backend, resolver, monkeypatch):
    monkeypatch.setattr(connector, "MIN_ADDRESS_TIMEOUT", 0.1)
    fake = await backend(b"hello")
    # Linux ignores new connections to a listener whose backlog is full.
    with socket.create_server(("127.0.0.3", fake.port), backlog=0) as full, socket.socket() as filler:
        filler.connect(full.getsockname())
        resolver.addresses = ["127.0.0.2", "127.0.0.3", "127.0.0.1"]
        assert await fetch(client, post(fake.port, host="three.test", connect=1.5)) == b"hello"


async def test_running_out_of_files_is_overload_and_no_mark_against_the_backend(backend, gateway):
    fake = await backend(lambda exchange: exchange.reply(completion(), headers={"connection": "close"}))
    running = await gateway(one_backend(fake.url))
    # These leave the test five open connections to the gateway, and the gateway none to the backend.
    assert {answer.status for answer in await asyncio.gather(*(running.chat() for _ in range(5)))} == {200}
    with no_file_descriptors():
        answers = [await running.chat() for _ in range(5)]
    for answer in answers:
        assert (answer.status, answer.json["error"]["code"]) == (503, "overloaded")
        assert answer.headers["retry-after"] == "1"
    assert await running.metric("gateway_backend_up") == 1
    assert (await running.chat()).status == 200


async def test_a_look_up_that_fails_for_lack_of_files_is_overload(client, resolver):
    with no_file_descriptors():
        assert (await failure(client, post(1, host="unknown.test"))).code == "overloaded"
    assert "does not resolve" in (await failure(client, post(1, host="unknown.test"))).message


async def test_certificates_are_loaded_once_files_are_available(client, backend, authority, monkeypatch):
    fake = await backend(b"hello", ssl=authority[0])
    monkeypatch.setenv("SSL_CERT_FILE", authority[1])
    request = post(fake.port, scheme="https", host="localhost", address="127.0.0.1")
    with no_file_descriptors():
        assert (await failure(client, request)).code == "overloaded"
    assert await fetch(client, request) == b"hello"


@pytest.mark.parametrize(
    ("name", "host", "code"),
    [
        ("ENFILE", "127.0.0.1", "overloaded"),
        ("ENOBUFS", "127.0.0.1", "overloaded"),
        ("ENOMEM", "::1", "overloaded"),
        ("EADDRNOTAVAIL", "127.0.0.1", "overloaded"),
        ("EADDRNOTAVAIL", "::1", "backend_unreachable"),
        ("EHOSTUNREACH", "127.0.0.1", "backend_unreachable"),
    ],
)
async def test_only_a_lack_of_resources_is_overload(client, monkeypatch, name, host, code):
    async def fail(*arguments):
        raise OSError(getattr(errno, name), os.strerror(getattr(errno, name)))

    monkeypatch.setattr(asyncio.get_running_loop(), "create_connection", fail)
    assert (await failure(client, post(1, host=host))).code == code


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE"])
async def test_tls_trusts_the_usual_variables(client, backend, authority, monkeypatch, variable):
    fake = await backend(b"hello", ssl=authority[0])
    monkeypatch.setenv(variable, authority[1])
    request = post(fake.port, scheme="https", host="localhost", address="127.0.0.1")
    assert await fetch(client, request) == b"hello"
    assert fake.requests[0].headers["host"] == f"localhost:{fake.port}"


async def test_an_unknown_certificate_is_refused(client, backend, authority):
    fake = await backend(b"hello", ssl=authority[0])
    request = post(fake.port, scheme="https", host="localhost", address="127.0.0.1")
    assert "certificate" in (await failure(client, request)).message
