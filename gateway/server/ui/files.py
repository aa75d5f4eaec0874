"""The page's files. They hold no data, so they need no key."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path

from aiohttp import web

_STATIC = Path(__file__).with_name("static")
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".mjs": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # The browser then refuses to parse any string as markup.
    "require-trusted-types-for 'script'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_POLICY),
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-cache",
}


def file_routes() -> dict[str, Callable[[object, web.BaseRequest], Awaitable[web.Response]]]:
    """One fixed route for each file, so that a request's path is never used to open a file."""
    routes = {
        f"/ui/{file.relative_to(_STATIC).as_posix()}": partial(_serve, _read(file), _TYPES[file.suffix])
        for file in _STATIC.rglob("*")
        if file.suffix in _TYPES
    }
    routes["/ui"] = routes.pop("/ui/index.html")
    return {"/ui/": _redirect_to_page, **routes}


def _read(file: Path) -> bytes:
    # Preact's hooks import it by name. That takes an import map, which would be an inline script.
    return file.read_bytes().replace(b'from"preact"', b'from"./preact.mjs"')


async def _serve(body: bytes, content_type: str, pipeline: object, request: web.BaseRequest) -> web.Response:
    return web.Response(body=body, content_type=content_type, charset="utf-8", headers=_HEADERS)


async def _redirect_to_page(pipeline: object, request: web.BaseRequest) -> web.Response:
    # Relative, like every address in the page, so that it works under a proxy's path prefix.
    return web.Response(status=308, headers={"location": "../ui"})
