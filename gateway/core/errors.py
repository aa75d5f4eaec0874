"""`GatewayError`, the only error that clients see, and constructors for the documented error codes."""

from __future__ import annotations

from typing import Literal, TypeAlias

Fault: TypeAlias = Literal["request", "connect", "first_byte", "broken", "status"]
"""Where an error arose, which decides whether it is retried and counts against a replica.

- request: the gateway itself refused the request.
- connect: no connection was made.
- first_byte: the backend did not begin its answer in time.
- broken: the answer stalled, was cut short or was malformed.
- status: the backend answered with an error status.
"""


class GatewayError(Exception):
    """A failure to report to a client. Each API renders it in its own error format."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        type: str | None = None,
        retry_after: float | None = None,
        fault: Fault = "request",
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.traced_message: str | None = None
        """What a span shows, if the message is only for the client."""
        self.code = code
        self.param = param
        self.type = type
        """The backend's own name for the error. Without one, the name is derived from the status."""
        self.retry_after = retry_after
        self.should_retry: bool | None = None
        """The backend's own advice, in `x-should-retry`."""
        self.fault: Fault = fault
        self.headers: dict[str, str] = {}
        """Further headers for the client, such as the state of its limits."""
        self.counted_overflow: tuple[int, int] | None = None
        """The prompt's tokens and the window that they exceed, when the gateway found that itself."""

    @property
    def is_overflow(self) -> bool:
        return self.code == "context_length_exceeded"

    @property
    def is_unsupported(self) -> bool:
        return self.code == "unsupported"


class SetupError(Exception):
    """An error in the configuration or the installation. Only its message is shown, with no traceback."""


class RunError(Exception):
    """A failure caused by the environment, such as a port that is in use."""


def invalid_request(message: str, param: str | None = None) -> GatewayError:
    return GatewayError(400, message, code="invalid_request", param=param)


def unsupported(message: str, param: str | None = None) -> GatewayError:
    return GatewayError(400, message, code="unsupported", param=param)


def invalid_key(message: str) -> GatewayError:
    error = GatewayError(401, message, code="invalid_api_key")
    error.headers["www-authenticate"] = "Bearer"
    return error


def forbidden(message: str) -> GatewayError:
    return GatewayError(403, message, code="forbidden")


def database_unavailable(message: str) -> GatewayError:
    return GatewayError(503, message, code="database_unavailable", retry_after=1)


def context_length_exceeded(prompt_tokens: int, window: int) -> GatewayError:
    message = f"The prompt has {prompt_tokens} tokens, and the model's context window holds {window}."
    error = GatewayError(400, message, code="context_length_exceeded")
    error.counted_overflow = (prompt_tokens, window)
    return error


def model_not_found(name: str, param: str = "model") -> GatewayError:
    message = f"The model {name[:200]!r} does not exist, or this key may not use it. See /v1/models."
    return GatewayError(404, message, code="model_not_found", param=param)


def request_too_large(limit: int) -> GatewayError:
    message = f"The request body is larger than the limit of {limit} bytes (server.max_body)."
    return GatewayError(413, message, code="request_too_large")


def overloaded(reason: str) -> GatewayError:
    return GatewayError(503, f"The gateway is overloaded: {reason}.", code="overloaded", retry_after=1)


def drained() -> GatewayError:
    message = "Every replica that could serve this request is drained for maintenance."
    return GatewayError(503, message, code="overloaded", retry_after=5)


def backend_unreachable(reason: str) -> GatewayError:
    message = f"The backend could not be reached: {reason}."
    return GatewayError(502, message, code="backend_unreachable", fault="connect")


def bad_backend_response(reason: str) -> GatewayError:
    message = f"The backend's answer could not be read: {reason}."
    return GatewayError(502, message, code="bad_backend_response", fault="broken")


def backend_timeout(phase: Literal["connect", "first_byte", "idle"], seconds: float) -> GatewayError:
    message = f"The backend timed out after {seconds:g} s (timeouts.{phase})."
    return GatewayError(504, message, code="backend_timeout", fault="broken" if phase == "idle" else phase)
