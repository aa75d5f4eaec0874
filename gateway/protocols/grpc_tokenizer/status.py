"""Between the gateway's errors and gRPC's status codes."""

from grpc import StatusCode

from gateway.core.errors import GatewayError, invalid_request, unsupported

_CODE_OF_STATUS = {
    401: StatusCode.UNAUTHENTICATED,
    403: StatusCode.PERMISSION_DENIED,
    404: StatusCode.NOT_FOUND,
    408: StatusCode.DEADLINE_EXCEEDED,
    413: StatusCode.RESOURCE_EXHAUSTED,
    429: StatusCode.RESOURCE_EXHAUSTED,
    500: StatusCode.INTERNAL,
    504: StatusCode.DEADLINE_EXCEEDED,
}
_STATUS_OF_CODE = {code: status for status, code in _CODE_OF_STATUS.items()}


def status_code(error: GatewayError) -> StatusCode:
    if error.is_unsupported:
        return StatusCode.FAILED_PRECONDITION
    usual = StatusCode.INVALID_ARGUMENT if error.status < 500 else StatusCode.UNAVAILABLE
    return _CODE_OF_STATUS.get(error.status, usual)


def read_status(code: StatusCode, details: str) -> GatewayError:
    match code:
        case StatusCode.INVALID_ARGUMENT:
            return invalid_request(details)
        case StatusCode.FAILED_PRECONDITION | StatusCode.UNIMPLEMENTED:
            return unsupported(f"The gRPC tokenizer cannot do this: {details}")
        case StatusCode.UNAVAILABLE:  # The details would give away its address.
            message = "The gRPC tokenizer could not be reached."
            return GatewayError(502, message, code="backend_unreachable", fault="connect")
        case StatusCode.DEADLINE_EXCEEDED:
            message = "The gRPC tokenizer timed out."
            return GatewayError(504, message, code="backend_timeout", fault="first_byte")
        case StatusCode.UNAUTHENTICATED:
            message = "The gRPC tokenizer wants a key, and the gateway sends none. Use its unix socket."
            return GatewayError(502, message, code="backend_auth_failed")
    status = _STATUS_OF_CODE.get(code, 502)
    name = "model_not_found" if status == 404 else None
    return GatewayError(status, f"The gRPC tokenizer failed: {details}", code=name, fault="status")
