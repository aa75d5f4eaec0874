"""A request as one backend will receive it."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from gateway.config.schema import BodyEdits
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
    edits: BodyEdits | None = None
    """The target's edits, which are already applied to `body`."""
    stops: tuple[str, ...] = ()
    """Stop sequences that the backend is not sent, and that the gateway cuts the answer at."""
    repairs: tuple[str, ...] = ()
    """The names of the repairs that were applied to it."""
    max_tokens: int | None = None
    """The output token maximum, as the backend will read it from `body`."""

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
        if body is self.body:
            return self
        return Payload(self.request, self.codec, self.model, body, self.edits, self.stops, self.repairs)

    def with_max_tokens(self, maximum: int) -> Payload:
        paths = self.codec.max_tokens_paths
        body = self.body
        for path in [path for path in paths if path[0] in body] or paths[-1:]:
            change: Any = maximum
            for name in reversed(path):
                change = {name: change}
            body = body.merged(change)
        return self.with_body(body)

    def capped_at(self, cap: int) -> Payload:
        """Lower the maximum to a model's cap, if the model's settings allow that or the client gave none."""
        if (self.max_tokens or 0) <= cap:
            return self
        may_lower = self.request.clamps_max_tokens or self.request.maximum() == math.inf
        return self.with_max_tokens(cap) if may_lower else self
