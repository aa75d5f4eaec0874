"""What the library raises."""

from collections.abc import Iterator
from contextlib import contextmanager

from gateway.core.errors import GatewayError, SetupError


class TokenizerError(Exception):
    """The base of every failure."""

    def __init__(self, message: str, *, status: int | None = None, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.status = status
        """The HTTP status that the engine answered with, if it did."""
        self.retry_after = retry_after


class ConfigurationError(TokenizerError, ValueError):
    """The tokenizer cannot be loaded, or its settings make no sense."""


class InvalidInputError(TokenizerError, ValueError):
    """The prompt, chat or ids are wrong, and no retry will help."""


class UnsupportedError(TokenizerError):
    """This tokenizer cannot do that, or cannot honour that option."""


class AuthenticationError(TokenizerError):
    """The engine refused the key."""


class ModelNotFoundError(TokenizerError):
    """The engine does not serve that model."""


class BackendError(TokenizerError):
    """The engine failed, or its answer made no sense."""


class BackendUnreachableError(BackendError, ConnectionError):
    """There was no connection to the engine."""


class BackendTimeoutError(BackendError, TimeoutError):
    """The engine did not answer in time."""


_KIND_OF_CODE: dict[str | None, type[TokenizerError]] = {
    "unsupported": UnsupportedError,
    "backend_unreachable": BackendUnreachableError,
    "backend_timeout": BackendTimeoutError,
}
_KIND_OF_STATUS: dict[int, type[TokenizerError]] = {
    400: InvalidInputError,
    401: AuthenticationError,
    403: AuthenticationError,
    404: ModelNotFoundError,
    413: InvalidInputError,
    422: InvalidInputError,
}


@contextmanager
def public_errors() -> Iterator[None]:
    """Raise the gateway's own errors as the library's."""
    try:
        yield
    except SetupError as error:
        raise ConfigurationError(str(error)) from None
    except GatewayError as error:
        kind = _KIND_OF_CODE.get(error.code) or _KIND_OF_STATUS.get(error.status, BackendError)
        status = error.status if error.fault == "status" else None
        raise kind(error.message, status=status, retry_after=error.retry_after) from None
