import socket
import ssl
import threading

import pytest
import trustme

from gateway.wire.client import PooledClient


@pytest.fixture
async def client():
    client = PooledClient({})
    yield client
    await client.close()


@pytest.fixture
def authority(tmp_path):
    """A TLS context that serves `localhost`, and the file of the certificate that signed it."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("localhost").configure_cert(context)
    return context, str(tmp_path / "ca.pem")


class Resolver:
    """Stands in for `getaddrinfo`. Names that start with "hangs" wait for `recover`."""

    def __init__(self):
        self.asked, self.recover = [], threading.Event()
        self.addresses = ["127.0.0.1", "127.0.0.1"]

    def __call__(self, host, port, *arguments, **options):
        self.asked.append(host)
        if host.startswith("hangs"):
            self.recover.wait()
        if host.startswith("unknown"):
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return [(socket.AF_INET, socket.SOCK_STREAM, 6, "", (address, port)) for address in self.addresses]


@pytest.fixture
def resolver(monkeypatch):
    monkeypatch.setattr(socket, "getaddrinfo", resolver := Resolver())
    yield resolver
    resolver.recover.set()
