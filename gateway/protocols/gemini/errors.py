"""Reads Google's errors."""

import re
from typing import Any

import msgspec

from gateway.core.errors import GatewayError
from gateway.protocols.errors import MALFORMED, error_from_json, read_error
from gateway.protocols.values import Json

_KEY_REASONS = ("API_KEY_INVALID", "API_KEY_EXPIRED")
_DELAY = re.compile(r"\d{1,9}(\.\d{1,9})?s")


def read_google_error(status: int, body: bytes) -> GatewayError:
    try:
        return google_error(msgspec.json.decode(body), status)
    except MALFORMED:
        return read_error(status, body)


def google_error(value: Any, status: int | None = None) -> GatewayError:
    error = error_from_json(value, status)
    if error.type and error.type.isupper():
        # Client SDKs do not know a type such as RESOURCE_EXHAUSTED, so it becomes the code.
        error.code, error.type = error.code or error.type, None
    if error.status == 429:
        error.code = "rate_limit_exceeded"  # Codex backs off only on this code.
    for detail in _details(value):
        if detail.get("reason") in _KEY_REASONS:
            error.status = 401
        if _DELAY.fullmatch(delay := str(detail.get("retryDelay"))):
            error.retry_after = float(delay[:-1])
    return error


def _details(value: Any) -> list[Json]:
    match value:
        case {"error": {"details": list(details)}} | [{"error": {"details": list(details)}}]:
            return [detail for detail in details if isinstance(detail, dict)]
    return []
