"""Verifies the bearer tokens of one OpenID Connect issuer."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from hashlib import sha256
from typing import Any, NamedTuple

import aiohttp
import jwt
from cachetools import LRUCache

from gateway.config.schema import OidcSettings
from gateway.core.errors import GatewayError, invalid_key
from gateway.core.text import MAX_STORED_BYTES, for_storage

REFRESH_AFTER = 300.0
"""Seconds, after which a key that the issuer has withdrawn stops working."""
FETCH_INTERVAL = 5.0
"""The least time between two fetches, whatever tokens arrive."""
FETCH_TIMEOUT = 5.0
CLOCK_SKEW = 30
"""Seconds by which the issuer's clock may be ahead."""
MAX_VERIFIED = 10_000

_REASONS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "it has expired",
    jwt.ImmatureSignatureError: "it is not valid yet",
    jwt.InvalidAudienceError: "it is for another audience",
    jwt.InvalidIssuerError: "it is from another issuer",
    jwt.InvalidAlgorithmError: "its algorithm is not that of the issuer's key",
    jwt.InvalidSignatureError: "its signature is wrong",
    jwt.MissingRequiredClaimError: "it lacks one of the claims iss, aud and exp",
}

logger = logging.getLogger(__name__)


class Identity(NamedTuple):
    user: str
    groups: tuple[str, ...]
    expires: float


class TokenVerifier:
    """It keeps the last keys for as long as the issuer is down, which `PyJWKClient` does not."""

    def __init__(self, settings: OidcSettings) -> None:
        self.settings = settings
        self._issuer = settings.issuer
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._verified: LRUCache[bytes, Identity] = LRUCache(MAX_VERIFIED)
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None
        self._is_failing = False

    async def verify(self, token: str) -> Identity:
        if time.monotonic() > self._fetched_at + REFRESH_AFTER:
            self._refresh()
        digest = sha256(token.encode(errors="replace")).digest()
        if (identity := self._verified.get(digest)) is None:
            try:
                key = await self._key(jwt.get_unverified_header(token).get("kid"))
                identity = self._verified[digest] = self._decode(token, key)
            except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
                raise _invalid(_REASONS.get(type(error), "it is malformed")) from None
        if identity.expires <= time.time():
            raise _invalid("it has expired")
        return identity

    async def fetch_keys(self) -> None:
        """Raises `ConnectionError` with the reason."""
        timeout = aiohttp.ClientTimeout(FETCH_TIMEOUT / 2)
        try:
            async with aiohttp.ClientSession(
                timeout=timeout, trust_env=True, raise_for_status=True
            ) as session:
                base = self.settings.issuer.rstrip("/")
                async with session.get(f"{base}/.well-known/openid-configuration") as response:
                    discovered = await response.json(content_type=None)
                if discovered["issuer"].rstrip("/") != base:
                    raise ValueError(f"it calls itself {discovered['issuer']!r:.200}")
                async with session.get(discovered["jwks_uri"]) as response:
                    keys = jwt.PyJWKSet.from_dict(await response.json(content_type=None)).keys
        except (
            aiohttp.ClientError,
            OSError,
            jwt.PyJWTError,
            ValueError,
            LookupError,
            TypeError,
            AttributeError,
        ) as error:
            raise ConnectionError(f"{type(error).__name__}: {error}") from None
        # A symmetric key that is published would let anyone sign.
        self._keys = {
            key.key_id: key for key in keys if key.key_type != "oct" and key.public_key_use != "enc"
        }
        self._issuer, self._fetched_at = discovered["issuer"], time.monotonic()
        self._verified.clear()

    def close(self) -> None:
        if self._fetching is not None:
            self._fetching.cancel()

    async def _key(self, key_id: str | None) -> jwt.PyJWK:
        if self._find(key_id) is None:
            await asyncio.wait([self._refresh()])
        if (key := self._find(key_id)) is not None:
            return key
        if self._fetched_at == -math.inf:
            message = "The gateway could not fetch the signing keys of its OIDC issuer."
            raise GatewayError(503, message, code="issuer_unavailable", retry_after=FETCH_INTERVAL)
        raise _invalid("it was signed with a key that the issuer does not list")

    def _find(self, key_id: str | None) -> jwt.PyJWK | None:
        is_implied = key_id is None and len(self._keys) == 1
        return next(iter(self._keys.values())) if is_implied else self._keys.get(key_id)

    def _refresh(self) -> asyncio.Task[None]:
        """The fetch that is under way, or a new one if it is due, or else the last one."""
        is_due = time.monotonic() >= self._tried_at + FETCH_INTERVAL
        if self._fetching is None or (is_due and self._fetching.done()):
            self._fetching = asyncio.create_task(self._fetch_and_log())
        return self._fetching

    async def _fetch_and_log(self) -> None:
        is_first = self._fetched_at == -math.inf
        try:
            await self.fetch_keys()
        except ConnectionError as error:
            if not self._is_failing:
                logger.error("The signing keys of %s could not be fetched (%s).", self.settings.issuer, error)
            self._is_failing, self._tried_at = True, time.monotonic()
        else:
            # The first fetch starts no pause, so that a key which is rotated just after it is found at once.
            self._is_failing, self._tried_at = False, -math.inf if is_first else time.monotonic()

    def _decode(self, token: str, key: jwt.PyJWK) -> Identity:
        settings = self.settings
        claims = jwt.decode(
            token,
            key,
            algorithms=[key.algorithm_name],
            audience=settings.audience,
            issuer=[self._issuer],
            leeway=CLOCK_SKEW,
            options={"require": ["iss", "aud", "exp"]},
        )
        user, groups = _claim(claims, settings.user_claim), _claim(claims, settings.team_claim)
        if not isinstance(user, str) or not user or for_storage(user) != user:
            raise _invalid(
                f"its claim {settings.user_claim} must be printable text of at most {MAX_STORED_BYTES} bytes"
            )
        listed = groups if isinstance(groups, list) else [groups]
        return Identity(user, tuple(each for each in listed if isinstance(each, str)), float(claims["exp"]))


def _claim(claims: dict[str, Any], name: str) -> Any:
    """A name with dots is one claim, as in Auth0's URLs, or else a path, as in `realm_access.roles`."""
    if name in claims:
        return claims[name]
    outer, _, inner = name.partition(".")
    return _claim(nested, inner) if isinstance(nested := claims.get(outer), dict) else None


def _invalid(reason: str) -> GatewayError:
    return invalid_key(f"The token is not valid: {reason}.")
