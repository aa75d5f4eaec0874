"""Keeping web pages from using a gateway that has no keys."""

from collections.abc import Container, Mapping
from functools import lru_cache

from gateway.core.errors import GatewayError
from gateway.core.hosts import is_loopback


def check_origin(headers: Mapping[str, str], listens_on_loopback: bool, allowed: Container[str] = ()) -> None:
    host, origin = headers.get("host"), headers.get("origin")
    # With DNS rebinding, another site's Origin matches the Host header. So Host must be a loopback name.
    if listens_on_loopback and host is not None and not _is_loopback_host(host):
        raise _forbidden("Host")
    if (
        origin is not None
        and origin.lower() not in allowed
        and origin.partition("://")[2].lower() != (host or "?").lower()
    ):
        raise _forbidden("Origin")


@lru_cache(64)
def _is_loopback_host(host: str) -> bool:
    return is_loopback(host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0])


def _forbidden(header: str) -> GatewayError:
    message = f"The {header} header is foreign, and this gateway has no keys. Configure `keys` to allow that."
    return GatewayError(403, message, code="forbidden")
