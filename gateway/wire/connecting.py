"""What both HTTP clients need around a connection: trusted certificates, and words for a failure."""

import asyncio
import os
import socket
import ssl
from functools import lru_cache

from gateway.core.errors import GatewayError, backend_unreachable, invalid_request

FIXED_HEADERS = {"accept-encoding": "identity", "user-agent": "token-gateway"}
"""Compression would cost CPU and delay events. An answer that is compressed anyway is still read."""

STALE_WITHIN = 2.0
"""Seconds. A reused connection that closes this soon was stale. Any later, the backend had the request."""

_CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")


async def tls_context() -> ssl.SSLContext:
    # Reading the system's certificates takes tens of milliseconds, the first time.
    return await asyncio.to_thread(_load_context, *map(os.environ.get, _CA_VARIABLES))


@lru_cache(1)
def _load_context(file: str | None, folder: str | None, *bundles: str | None) -> ssl.SSLContext:
    context = ssl.create_default_context()  # OpenSSL itself reads the first two variables.
    for name, bundle in zip(_CA_VARIABLES[2:], bundles, strict=True):
        try:
            if bundle:
                context.load_verify_locations(**{"capath" if os.path.isdir(bundle) else "cafile": bundle})
        except OSError:
            raise backend_unreachable(f"the certificates that {name} names cannot be read") from None
    return context


def unreachable(error: BaseException) -> GatewayError:
    """Name the cause without the address, which is no business of a client's."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return backend_unreachable(f"its TLS certificate was refused ({error.verify_message.split(',')[0]})")
    if isinstance(error, ssl.SSLError):
        return backend_unreachable("the TLS handshake failed")
    if isinstance(error, socket.gaierror):
        return backend_unreachable("its host name does not resolve")
    if isinstance(error, OSError) and error.errno:
        return backend_unreachable(os.strerror(error.errno).lower())
    return backend_unreachable("the connection failed")


def closed_early() -> GatewayError:
    error = backend_unreachable("it closed the connection without answering")
    error.fault = "broken"  # It took the request, so the request may be the cause.
    return error


def illegal_header() -> GatewayError:
    return invalid_request("A header or path for the backend holds a character that HTTP forbids.")
