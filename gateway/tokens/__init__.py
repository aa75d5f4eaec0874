"""Exact tokens as a library: from a tokenizer in this process, or from an engine. No server is needed."""

from importlib import import_module
from typing import TYPE_CHECKING

from gateway.tokens.errors import (
    AuthenticationError,
    BackendError,
    BackendTimeoutError,
    BackendUnreachableError,
    ConfigurationError,
    InvalidInputError,
    ModelNotFoundError,
    TokenizerError,
    UnsupportedError,
)

if TYPE_CHECKING:
    from gateway.tokens.local_tokenizer import LocalTokenizer
    from gateway.tokens.remote_tokenizer import RemoteTokenizer
    from gateway.tokens.tokenizer import Tokenizer, TokenizeResult

__all__ = [
    "AuthenticationError",
    "BackendError",
    "BackendTimeoutError",
    "BackendUnreachableError",
    "ConfigurationError",
    "InvalidInputError",
    "LocalTokenizer",
    "ModelNotFoundError",
    "RemoteTokenizer",
    "TokenizeResult",
    "Tokenizer",
    "TokenizerError",
    "UnsupportedError",
]

_MODULES = {
    "LocalTokenizer": "local_tokenizer",
    "RemoteTokenizer": "remote_tokenizer",
    "Tokenizer": "tokenizer",
    "TokenizeResult": "tokenizer",
}


def __getattr__(name: str) -> object:
    """Import a tokenizer on first use, so that neither kind pays for the other's dependencies."""
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
