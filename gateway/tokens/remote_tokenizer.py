"""The library's client of an engine's tokenizer, on the adapters that the gateway uses."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Literal, TypeVar

from pydantic import SecretStr, ValidationError
from yarl import URL

from gateway.backends.http_backend import HttpBackend
from gateway.backends.llamacpp import LlamaCpp
from gateway.backends.sglang import Sglang
from gateway.backends.vllm import Vllm
from gateway.config.schema import BackendSettings, TimeoutSettings
from gateway.core import retry
from gateway.core.errors import GatewayError
from gateway.counting.cache import AnswerCache, CachedSource
from gateway.tokenization.source import TokenSource
from gateway.tokens.errors import BackendTimeoutError, ConfigurationError, public_errors
from gateway.tokens.tokenizer import Tokenizer
from gateway.wire.client import create_client

T = TypeVar("T")

_ENGINES: dict[str, type[HttpBackend]] = {"vllm": Vllm, "sglang": Sglang, "llamacpp": LlamaCpp}
_HEALTH_TIMEOUT = 5.0


class RemoteTokenizer(Tokenizer):
    """Connections are opened on first use and pooled. Answers are cached for a minute.

    `timeout` is in seconds, for each of the `attempts`. Running out of it ends the call.
    """

    def __init__(
        self,
        engine: Literal["vllm", "sglang", "llamacpp"],
        url: str,
        model: str = "",
        *,
        api_key: str | None = None,
        timeout: float = 30.0,
        attempts: int = 3,
    ) -> None:
        if not isinstance(engine, str) or engine not in _ENGINES:
            raise ConfigurationError(f"engine must be one of {', '.join(_ENGINES)}, not {engine!r}.")
        if not _is_http_url(url):
            raise ConfigurationError("url must be like http://host:8000.")
        if not isinstance(model, str) or not isinstance(api_key, str | None):
            raise ConfigurationError("model and api_key must be strings.")
        if api_key and not (api_key.isascii() and api_key.isprintable()):
            message = "api_key has a line break, or another character that no header can hold."
            raise ConfigurationError(message)
        are_numbers = isinstance(timeout, int | float) and isinstance(attempts, int)
        if not (are_numbers and timeout > 0 and attempts > 0):
            raise ConfigurationError("timeout must be seconds above 0, and attempts at least 1.")
        try:
            self._settings = BackendSettings(
                type=engine,
                url=url,
                api_key=SecretStr(api_key) if api_key else None,
                timeouts=TimeoutSettings(first_byte=timeout, idle=timeout),
            )
        except ValidationError as error:  # Its own text would quote the value, which may hold a secret.
            first = error.errors()[0]
            name = "timeout" if first["loc"][0] in TimeoutSettings.model_fields else first["loc"][0]
            raise ConfigurationError(f"{name}: {first['msg'].removeprefix('Value error, ')}.") from None
        self._model = model
        self._timeout = timeout
        self._attempts = attempts
        self._cache = AnswerCache()
        self._engine: HttpBackend | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    async def healthy(self) -> bool:
        engine = self._connect()
        try:
            async with asyncio.timeout(min(self._timeout, _HEALTH_TIMEOUT)):
                await (await engine.client.send("GET", engine.health_path)).read()
        except (GatewayError, TimeoutError):
            return False
        return True

    async def close(self) -> None:
        engine, self._engine = self._engine, None
        if engine is not None and self._loop is asyncio.get_running_loop():
            await engine.client.http.close()

    async def _call(self, call: Callable[[TokenSource], Awaitable[T]]) -> T:
        tokenizer = self._connect().tokenizer
        assert tokenizer is not None
        source = CachedSource(tokenizer, self._cache)
        failures = 0
        with public_errors():
            while True:
                try:
                    async with asyncio.timeout(self._timeout):
                        return await call(source)
                except TimeoutError:
                    raise BackendTimeoutError(f"The engine did not answer in {self._timeout:g} s.") from None
                except GatewayError as error:
                    failures += 1
                    wait = retry.backoff(failures) if error.retry_after is None else error.retry_after
                    is_retryable = retry.is_transient(error) and error.fault != "first_byte"
                    if not is_retryable or failures >= self._attempts or wait > retry.LONGEST_WAIT:
                        raise
                await asyncio.sleep(wait)

    def _connect(self) -> HttpBackend:
        """A connection pool belongs to one event loop, and a script may call `asyncio.run` more than once."""
        loop = asyncio.get_running_loop()
        if self._engine is None or self._loop is not loop:
            kind = self._settings.type
            self._engine, self._loop = _ENGINES[kind](kind, self._settings, create_client()), loop
        return self._engine


def _is_http_url(url: str) -> bool:
    try:
        parsed = URL(url)
    except (ValueError, TypeError):
        return False
    return parsed.scheme in ("http", "https") and bool(parsed.host)
