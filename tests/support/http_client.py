"""Calling the upstream HTTP client directly."""

import pytest

from gateway.core.errors import GatewayError
from gateway.wire.http import HttpRequest, Server, Timeouts

OK = b"HTTP/1.1 200 OK\r\n"


def post(port, headers=None, path="/x", scheme="http", host="127.0.0.1", address=None, **timeouts):
    server = Server(scheme, host, port, address)
    return HttpRequest("POST", server, path, headers or {}, [b"{}"], Timeouts(**timeouts))


async def fetch(client, request, **limit):
    return await (await client.send(request)).read(**limit)


async def failure(client, request, **limit):
    with pytest.raises(GatewayError) as raised:
        await fetch(client, request, **limit)
    return raised.value
