"""Writes errors in OpenAI's format."""

from gateway.core.errors import GatewayError
from gateway.protocols.values import Json
from gateway.wire.sse import sse

_TYPE_OF_STATUS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


def error_body(error: GatewayError) -> Json:
    usual = "server_error" if error.status >= 500 else "invalid_request_error"
    kind = error.type or _TYPE_OF_STATUS.get(error.status, usual)
    return {"error": {"message": error.message, "type": kind, "param": error.param, "code": error.code}}


def error_event(error: GatewayError) -> bytes:
    return sse(error_body(error))
