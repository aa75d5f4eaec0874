"""The interface to sources of tokens is in `gateway.tokenization.source`, where backends can reach it."""

from gateway.tokenization.source import SOURCE_HEADER, TokenSource

__all__ = ["SOURCE_HEADER", "TokenSource"]
