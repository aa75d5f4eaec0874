"""The pooled HTTP connection, on a transport with no socket."""

import asyncio
import gzip

from gateway.core.errors import GatewayError
from gateway.wire.client import PooledClient
from gateway.wire.connection import Connection
from gateway.wire.http import HttpRequest, Server, Timeouts
from tests.fuzz.mutation import pieces
from tests.fuzz.target import BytesTarget

REQUEST = HttpRequest("POST", Server("http", "backend", 80), "/", {}, [b"{}"], Timeouts())
NEXT_ANSWER = b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nnext"


class Transport(asyncio.Transport):
    closing = paused = False

    def set_protocol(self, protocol):
        pass

    def writelines(self, data):
        pass

    def get_write_buffer_size(self):
        return 0

    def is_closing(self):
        return self.closing

    def abort(self):
        self.closing = True

    def pause_reading(self):
        self.paused = True

    def resume_reading(self):
        self.paused = False


async def _ask(connection):
    try:
        response = await connection.send(REQUEST, b"")
        return response.status, response.headers, await response.read()
    except GatewayError as error:
        assert error.status == 502
        return None


async def _exchange(connection, transport, reads):
    """The answer, or None for an error. The server hangs up if the answer is still awaited."""
    asking = asyncio.create_task(_ask(connection))
    await asyncio.sleep(0)
    for read in reads:
        while transport.paused and not transport.closing:  # noqa: ASYNC110
            await asyncio.sleep(0)
        if not transport.closing:
            connection.data_received(read)
    await _settle()
    if not asking.done():
        transport.closing = True
        connection.connection_lost(None)
    return await asking


async def _settle():
    for _ in range(3):
        await asyncio.sleep(0)


async def _outcome(reads):
    pool, transport = PooledClient({}), Transport()
    connection = Connection(transport, REQUEST.server, pool)
    answer = await _exchange(connection, transport, reads)
    if not transport.closing:
        # Nothing of one answer may reach whoever gets the connection next.
        assert await _exchange(connection, transport, [NEXT_ANSWER]) == (
            200,
            {"content-length": "4"},
            b"next",
        )
    await pool.close()
    return answer


def check(data, random):
    async def compare():
        assert await _outcome([data] if data else []) == await _outcome(pieces(data, random))

    asyncio.run(compare())


_ZIPPED = gzip.compress(b'{"a": 1}' * 50, mtime=0)

HTTP = BytesTarget(
    check,
    [
        NEXT_ANSWER * 2,
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nlink: a\r\n\r\n" + NEXT_ANSWER,
        b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3;x=y\r\nabc\r\n1\r\nd\r\n0\r\nT: 1\r\n\r\n",
        b"HTTP/1.0 500 Broken\r\nConnection: close\r\n\r\nuntil the end",
        b"HTTP/1.1 204 No Content\r\n\r\n\r\n",
        b"HTTP/1.1 101 Switching Protocols\r\nConnection: upgrade\r\nUpgrade: h2c\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b"
        % (len(_ZIPPED), _ZIPPED),
    ],
)
