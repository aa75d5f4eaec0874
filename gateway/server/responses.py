"""JSON answers and errors as HTTP responses."""

import math

import msgspec
from aiohttp import web

from gateway.core.errors import GatewayError

JSON = "application/json"


def json_response(value: object) -> web.Response:
    return web.Response(body=msgspec.json.encode(value), content_type=JSON)


def private_json(value: object, status: int = 200) -> web.Response:
    """For one caller's eyes, so no cache may keep it."""
    headers = {"cache-control": "no-store"}
    return web.Response(body=msgspec.json.encode(value), status=status, content_type=JSON, headers=headers)


def error_response(error: GatewayError, body: bytes, headers: dict[str, str]) -> web.Response:
    headers = {**headers, **error.headers, "content-type": JSON}
    if error.retry_after is not None:
        headers["retry-after"] = str(math.ceil(error.retry_after))
        if "retry-after-ms" in headers:
            headers["retry-after-ms"] = str(math.ceil(round(1000 * error.retry_after, 3)))
    if error.should_retry is not None:
        headers["x-should-retry"] = str(error.should_retry).lower()
    return web.Response(status=error.status, body=body, headers=headers)


def closing_if_unread(request: web.BaseRequest, response: web.Response) -> web.Response:
    # The rest of an upload would be read as the next request. A 503 sends the client to another gateway.
    if response.status == 503 or not request.content.is_eof():
        response.force_close()
    return response
