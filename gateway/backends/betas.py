"""Anthropic's beta flags on the clouds, which refuse a whole request over one that they do not know.

A client's flags are filtered, since Claude Code sends those of Anthropic's own API. The ones in a
backend's `headers` always pass, so an operator can use a flag that is newer than these lists.
"""

import re

from gateway.backends.base import Headers

_DATE = re.compile(r"-\d{4}-?\d\d-?\d\d$")
_ON_BEDROCK = frozenset(
    {"computer-use", "token-efficient-tools", "fine-grained-tool-streaming"}
    | {"tool-search-tool", "tool-examples"}
    | {"interleaved-thinking", "dev-full-thinking", "effort", "output-128k"}
    | {"context-1m", "context-management", "compact"}
)
_NOT_ON_VERTEX = frozenset(
    {"oauth", "prompt-caching", "prompt-caching-scope", "structured-outputs", "effort", "adaptive-thinking"}
    | {"advanced-tool-use", "fast-mode", "redact-thinking"}
)


def for_bedrock(headers: Headers, configured: str) -> list[str]:
    return [beta for beta in _asked(headers) if _DATE.sub("", beta) in _ON_BEDROCK] + _split(configured)


def for_vertex(headers: Headers, configured: str) -> list[str]:
    allowed = [beta for beta in _asked(headers) if _DATE.sub("", beta) not in _NOT_ON_VERTEX]
    return allowed + _split(configured)


def without_anthropic_headers(headers: Headers) -> dict[str, str]:
    return {name: value for name, value in headers.items() if not name.startswith("anthropic-")}


def _asked(headers: Headers) -> list[str]:
    return _split(headers.get("anthropic-beta", ""))


def _split(header: str) -> list[str]:
    return header.replace(",", " ").split()
