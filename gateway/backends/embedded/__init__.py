"""A small model inside the gateway, so that a first run needs no key, GPU or other server."""

from gateway.backends.embedded.backend import Embedded

__all__ = ["Embedded"]
