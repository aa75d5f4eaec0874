"""Finds out who is calling: a key of the file or the database, or a user with a token.

Keys are found by the hash of their secret, so the time that it takes tells nothing about one.
"""

from __future__ import annotations

import secrets
import time
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import TYPE_CHECKING, TypeVar

from gateway.auth.directory import SECRET_PREFIX, Directory
from gateway.auth.keys import Key, Team
from gateway.config.access_checks import SIGNED_IN, AccessChecks
from gateway.config.errors import ErrorCollector
from gateway.config.fallbacks import aliases_of
from gateway.config.schema import AccessSettings, Config, KeySettings, TeamSettings
from gateway.core.errors import GatewayError, database_unavailable, forbidden, invalid_key

if TYPE_CHECKING:
    from gateway.auth.oidc import Identity, TokenVerifier

S = TypeVar("S", bound=AccessSettings)

_PROCESS_SECRET = secrets.token_bytes(32)
"""Workers are forked, so those of one gateway have the same."""


class Keyring:
    """It belongs to one configuration. The directory outlives it, and changes under it."""

    def __init__(
        self, config: Config, directory: Directory | None = None, tokens: TokenVerifier | None = None
    ) -> None:
        self._config = config
        self._directory = directory or Directory(is_loaded=True)
        self._tokens = tokens
        self._names = {digest: name for name, key in config.keys.items() for digest in key.digests}
        self._aliases = aliases_of(config.models)
        self.allows_anonymous = config.allows_anonymous
        # Callers are built at their first request, so that a great many cost nothing until then.
        self._keys: dict[str, Key] = {}
        self._teams: dict[str, Team] = {}
        self._updates = self._directory.updates

    async def authenticate(self, secret: str | None) -> Key | None:
        """None is an anonymous caller."""
        if self._updates != self._directory.updates:
            self._keys, self._teams, self._updates = {}, {}, self._directory.updates
        if not secret:
            if self.allows_anonymous:
                return None
            raise invalid_key('No API key was sent. Send it as "Authorization: Bearer KEY" or "x-api-key".')
        digest = digest_of(secret)
        if (name := self._names.get(digest) or self._stored_name(digest)) is not None:
            key = self._key(name)
            if key.expires is not None and key.expires.timestamp() <= time.time():
                raise invalid_key(f"The API key expired at {key.expires:%Y-%m-%d %H:%M:%S} UTC.")
            return key
        if self._tokens is not None and secret.count(".") == 2:
            return self._signed_in(await self._tokens.verify(secret))
        self._require_directory()
        # SDKs insist on some key. While there is none to send, a placeholder is as good as none.
        has_no_keys = self._tokens is None and not self._directory.keys
        if self.allows_anonymous and has_no_keys and not secret.startswith(SECRET_PREFIX):
            return None
        raise invalid_key("The API key is not valid.")

    def of_file(self) -> Iterator[Key]:
        """New keys tend to be last in the file, so those come first."""
        return map(self._key, reversed(self._config.keys))

    def _stored_name(self, digest: str) -> str | None:
        name = self._directory.owner_of(digest)
        return None if name in self._config.keys else name  # The file's key of that name hides it.

    def _key(self, name: str) -> Key:
        if (key := self._keys.get(name)) is not None:
            return key
        if (settings := self._config.keys.get(name)) is not None:
            key = Key(name, settings, self._team_of(name, settings))
        else:
            stored = self._directory.keys[name]
            settings = self._enforceable(f"The key {name!r}", stored.parsed())
            key = Key(name, settings, self._team_of(name, settings), id=f"{stored.created:.6f}")
        self._keys[name] = key
        return key

    def _team_of(self, name: str, settings: KeySettings) -> Team | None:
        if settings.team is None:
            return None
        if (team := self._team(settings.team)) is None:
            raise forbidden(
                f"The key {name!r} belongs to the team {settings.team!r}, which no longer exists."
            )
        return team

    def _team(self, name: str) -> Team | None:
        if (team := self._teams.get(name)) is not None:
            return team
        settings: TeamSettings | None = self._config.teams.get(name)
        if settings is None and (stored := self._directory.teams.get(name)) is not None:
            settings = self._enforceable(f"The team {name!r}", stored.parsed())
        if settings is not None:
            team = self._teams[name] = Team(name, settings, self._secret_for(name, settings))
        return team

    def _secret_for(self, team: str, settings: TeamSettings) -> bytes:
        """Every gateway should arrive at the same one, so that they share the team's cache."""
        if self._directory.secret or not settings.isolate_cache:
            return self._directory.secret
        own = sorted(
            digest for key in self._config.keys.values() if key.team == team for digest in key.digests
        )
        return "".join(own).encode() or _PROCESS_SECRET

    def _enforceable(self, owner: str, settings: S) -> S:
        """The file may have gained workers, lost its store or renamed a model since these were stored."""
        errors = ErrorCollector(None)
        AccessChecks(self._config, errors).store(settings, ())
        if errors:
            message = f"{owner} cannot be served here. {' '.join(errors.messages())}"
            raise GatewayError(503, message, code="store_unavailable")
        return _with_own_names(settings, self._aliases)

    def _signed_in(self, identity: Identity) -> Key:
        oidc, team = self._config.oidc, None
        assert oidc is not None
        for group in identity.groups:
            if group not in self._config.teams and group not in (oidc.admin_group, oidc.manage_group):
                self._require_directory()  # It may be a team of the database.
            if team := self._team(group):
                break
        rights = KeySettings.model_construct(
            admin=oidc.admin_group in identity.groups, manage=oidc.manage_group in identity.groups
        )
        key = Key(SIGNED_IN, rights, team, user=identity.user)
        if team is None and not key.admin:
            raise no_team()
        return key

    def _require_directory(self) -> None:
        if not self._directory.is_loaded:
            raise database_unavailable("The gateway has not loaded its keys from the database yet.")


def _with_own_names(settings: S, aliases: Mapping[str, str]) -> S:
    """Requests are checked under a model's own name. Limits stored under that name beat an alias's."""
    models = settings.models and [aliases.get(name, name) for name in settings.models]
    limits = {name: each for name, each in settings.model_limits.items() if name not in aliases}
    for name, each in settings.model_limits.items():
        limits.setdefault(aliases.get(name, name), each)
    return settings.model_copy(update={"models": models, "model_limits": limits})


def no_team() -> GatewayError:
    return forbidden("The token names no team that this gateway knows (oidc.team_claim).")


def digest_of(secret: str) -> str:
    try:
        # Headers and the environment hold bytes that are not UTF-8 as these escapes.
        data = secret.encode(errors="surrogateescape")
    except UnicodeEncodeError:
        data = secret.encode(errors="surrogatepass")
    return sha256(data).hexdigest()
