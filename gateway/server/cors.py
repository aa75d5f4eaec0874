"""`server.cors_origins`: which web pages may call the model routes."""

from collections.abc import Mapping, Sequence

PREFLIGHT_SECONDS = 600


def cors_headers(headers: Mapping[str, str], allowed: Sequence[str]) -> dict[str, str]:
    """For any answer, an error too. Keys travel in headers, so cookies are never allowed."""
    origin = headers.get("origin", "").lower()
    if not origin or not (origin in allowed or "*" in allowed):
        return {"vary": "origin"} if allowed else {}
    return {
        "access-control-allow-origin": "*" if "*" in allowed else origin,
        "access-control-expose-headers": "*",
        "vary": "origin",
    }


def preflight_headers(headers: Mapping[str, str]) -> dict[str, str]:
    """SDKs send many headers of their own, and a wildcard would not cover `authorization`."""
    asked = headers.get("access-control-request-headers", "")
    return {
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-allow-headers": asked if asked.isascii() and asked.isprintable() else "",
        "access-control-max-age": str(PREFLIGHT_SECONDS),
    }
