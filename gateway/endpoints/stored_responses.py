"""Reading, deleting and cancelling a stored response."""

from dataclasses import dataclass
from typing import Literal

from gateway.core.errors import unsupported
from gateway.endpoints.base import BaseEndpoint
from gateway.telemetry.span_content import SpanContent
from gateway.wire.json_object import JsonObject


@dataclass(frozen=True, kw_only=True)
class StoredResponseEndpoint(BaseEndpoint[None]):
    method: Literal["GET", "DELETE", "POST"]

    generates_text = True

    def parse(self, body: JsonObject) -> None:
        if str(body.get("stream")).lower() == "true":
            raise unsupported("A stored response cannot be streamed again. Ask without stream.", "stream")


def _endpoint(method: Literal["GET", "DELETE", "POST"], action: str = "") -> StoredResponseEndpoint:
    path = "/v1/responses/{response_id}" + action
    return StoredResponseEndpoint(path, "stored_response", span_content=SpanContent(), method=method)


STORED_RESPONSE_ENDPOINTS = (_endpoint("GET"), _endpoint("DELETE"), _endpoint("POST", "/cancel"))
