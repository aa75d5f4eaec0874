"""The upstream client: the fast pool for direct connections, and aiohttp wherever a proxy applies."""

from functools import lru_cache
from urllib.request import getproxies_environment, proxy_bypass_environment  # type: ignore[attr-defined]

from gateway.wire.aiohttp_client import AiohttpClient
from gateway.wire.http import HttpClient, HttpRequest, HttpResponse, Server
from gateway.wire.pooled_client import PooledClient


def create_client() -> HttpClient:
    """A client that follows `HTTP_PROXY`, `HTTPS_PROXY`, `ALL_PROXY` and `NO_PROXY`."""
    proxies = getproxies_environment()
    return _ProxyAwareClient(proxies) if proxies.keys() & {"http", "https", "all"} else PooledClient()


class _ProxyAwareClient:
    def __init__(self, proxies: dict[str, str]) -> None:
        self._proxies = proxies
        self._clients: dict[str | None, HttpClient] = {None: PooledClient()}
        self._client_for = lru_cache(1024)(self._choose)

    async def send(self, request: HttpRequest) -> HttpResponse:
        return await self._client_for(request.server).send(request)

    async def close(self) -> None:
        for client in self._clients.values():
            await client.close()

    def _choose(self, server: Server) -> HttpClient:
        proxy = self._proxies.get(server.scheme) or self._proxies.get("all")
        if proxy is None or proxy_bypass_environment(f"{server.host}:{server.port}", self._proxies):
            return self._clients[None]
        return self._clients.setdefault(proxy, AiohttpClient(proxy if "://" in proxy else f"http://{proxy}"))
