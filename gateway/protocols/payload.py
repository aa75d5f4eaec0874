"""A request as one backend will receive it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from msgspec import Struct

from gateway.protocols.request import Request
from gateway.wire.json_object import JsonObject

if TYPE_CHECKING:
    from gateway.protocols.codec import BackendCodec


class Payload(Struct):
    """What one backend is sent for a request. Counting and generating both start from it."""

    request: Request
    codec: BackendCodec
    model: str
    body: JsonObject
    max_tokens: int | None = None
    """The maximum that the backend will read. It is found in `body`."""

    def __post_init__(self) -> None:
        for path in self.codec.max_tokens_paths:
            if (value := self.body.get(path[0])) is None:
                continue
            for name in path[1:]:
                value = value.get(name) if isinstance(value, dict) else None
            if isinstance(value, (int, float)):
                self.max_tokens = int(value) if value >= 1 else None  # Some backends take 0 as no maximum.
                break

    def with_body(self, body: JsonObject) -> Payload:
        return self if body is self.body else Payload(self.request, self.codec, self.model, body)

    def with_max_tokens(self, maximum: int) -> Payload:
        paths = self.codec.max_tokens_paths
        body = self.body
        for path in [path for path in paths if path[0] in body] or paths[-1:]:
            change: Any = maximum
            for name in reversed(path):
                change = {name: change}
            body = body.merged(change)
        return self.with_body(body)
