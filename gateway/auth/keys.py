"""Who is calling, and what they may use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from hashlib import sha256
from urllib.parse import quote

from msgspec import Struct

from gateway.config.schema import KeySettings
from gateway.core.errors import GatewayError
from gateway.core.patterns import matches


class Limits(Struct, frozen=True):
    """A key's `LimitSettings`. None is no limit."""

    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    concurrent: int | None = None


class Key:
    """A client's key, without its secret."""

    def __init__(self, name: str, settings: KeySettings) -> None:
        self.name = name
        # The braces are Redis's hash tag, which puts all of a key's usage in one slot.
        self.usage_id = f"{{{quote(name, safe='')}}}"
        """What its usage is stored under."""
        self.priority, self.weight = settings.priority, settings.weight
        self.admin = settings.admin
        self.limits = Limits(**settings.limits.model_dump()) if settings.limits else Limits()
        self.budget = settings.budget
        self.is_limited = self.budget is not None or self.limits != Limits()
        self.meters_tokens = self.budget is not None or self.limits.tokens_per_minute is not None
        """Whether its prompts must be counted or estimated before they are sent."""
        self.models = settings.models
        """The names and patterns that it may use. None is all."""

    def may_use(self, model_name: str) -> bool:
        return self.models is None or any(matches(pattern, model_name) for pattern in self.models)


class Keyring:
    """Finds keys by the hash of their secret, so the time that it takes tells nothing about one."""

    def __init__(self, keys: Mapping[str, KeySettings]) -> None:
        self._keys = {_configured_digest(settings): Key(name, settings) for name, settings in keys.items()}

    def __bool__(self) -> bool:
        return bool(self._keys)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys.values())

    def authenticate(self, secret: str | None) -> Key | None:
        """The key with this secret, or None when the gateway has no keys."""
        if not self._keys:
            return None
        if not secret:
            raise _invalid_key('No API key was sent. Send it as "Authorization: Bearer KEY" or "x-api-key".')
        key = self._keys.get(_digest(secret))
        if key is None:
            raise _invalid_key("The API key is not valid.")
        return key


def _configured_digest(settings: KeySettings) -> bytes:
    if settings.key is not None:
        return _digest(settings.key.get_secret_value())
    return bytes.fromhex(settings.key_sha256 or "")


def _digest(secret: str) -> bytes:
    try:
        # Headers and the environment hold bytes that are not UTF-8 as these escapes.
        data = secret.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        data = secret.encode(errors="surrogatepass")
    return sha256(data).digest()


def _invalid_key(message: str) -> GatewayError:
    error = GatewayError(401, message, code="invalid_api_key")
    error.headers["www-authenticate"] = "Bearer"
    return error
