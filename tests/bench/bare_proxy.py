"""The least that an aiohttp proxy can do: copy bytes. Arguments: its port and the backend's URL."""

import sys

import uvloop
from aiohttp import ClientSession, TCPConnector, web


async def create_app(backend: str) -> web.Application:
    session = ClientSession(
        backend, connector=TCPConnector(limit=0), headers={"content-type": "application/json"}
    )

    async def relay(request: web.Request) -> web.StreamResponse:
        async with session.post(request.path, data=await request.read()) as upstream:
            status, headers = upstream.status, {"content-type": upstream.content_type}
            if upstream.content_length is not None:
                return web.Response(body=await upstream.read(), status=status, headers=headers)
            response = web.StreamResponse(status=status, headers=headers)
            await response.prepare(request)
            async for data in upstream.content.iter_any():
                await response.write(data)
            return response

    app = web.Application()
    app.router.add_post("/{path:.*}", relay)
    return app


if __name__ == "__main__":
    port, backend = sys.argv[1:]
    loop = uvloop.new_event_loop()
    web.run_app(
        create_app(backend), host="127.0.0.1", port=int(port), backlog=4096, access_log=None, loop=loop
    )
