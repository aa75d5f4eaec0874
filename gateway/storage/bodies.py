"""Reads the bodies of the admin API by the file's own schema and rules, with the same messages."""

from collections.abc import Callable
from typing import Any, TypeVar

from gateway.config import values
from gateway.config.access_checks import AccessChecks
from gateway.config.errors import ErrorCollector, format_location
from gateway.config.schema import AccessSettings, Config, KeySettings, Settings, TeamSettings
from gateway.config.validation import validate_section
from gateway.core.errors import GatewayError, invalid_request

S = TypeVar("S", bound=Settings)

SECTIONS: dict[str, type[AccessSettings]] = {"key": KeySettings, "team": TeamSettings}
DEFAULT_GRACE = 3600.0


class _Named(Settings):
    name: values.Name
    """The name of a new key or team."""


class _Rotation(Settings):
    grace: values.DurationOrZero = DEFAULT_GRACE
    """How long the earlier secret goes on working."""


def read_name(kind: str, value: object, config: Config) -> str:
    errors = ErrorCollector(None)
    name = _validated(_Named, {"name": value}, errors).name
    AccessChecks(config, errors).name(f"{kind}s", name, ("name",))
    if {".", ".."} & set(name.split("/")):
        errors.add(("name",), "cannot have . or .. between slashes, since it is used in URLs")
    if kind == "key" and name.startswith(("oidc:", "cli:")):
        errors.add(("name",), "cannot start with oidc: or cli:, which stand for people in the audit trail")
    if errors:
        raise _refusal(errors)
    return name


def read_grace(body: dict[str, Any]) -> float:
    return _validated(_Rotation, body, ErrorCollector(None)).grace


def read_settings(
    kind: str, fields: dict[str, Any], config: Config, stored_team: Callable[[str], str | None]
) -> AccessSettings:
    errors = ErrorCollector(None)
    for name in fields.keys() & {"key", "key_sha256"} if kind == "key" else ():
        errors.add(
            (name,), "cannot be set, because the gateway makes the secret. Rotate the key for a new one"
        )
        errors.suppress((name,))
    settings, team = _validated(SECTIONS[kind], fields, errors), None
    if isinstance(settings, KeySettings) and settings.team is not None:
        if (team := config.teams.get(settings.team)) is None and (stored := stored_team(settings.team)):
            team = TeamSettings.model_validate_json(stored)
        if team is None:
            errors.add(("team",), f"there is no team {errors.quote(('team',), settings.team)}")
    AccessChecks(config, errors).access(settings, (), team.models if team else None)
    if errors:
        raise _refusal(errors)
    return settings


def merge_patch(value: Any, patch: Any) -> Any:
    """RFC 7396, except that a null stays where it removes nothing, so that a misspelt name is noticed."""
    if not isinstance(patch, dict) or not isinstance(value, dict):
        return patch
    merged = value | {name: merge_patch(value.get(name), each) for name, each in patch.items()}
    return {name: each for name, each in merged.items() if each is not None or name not in value}


def _validated(section: type[S], fields: dict[str, Any], errors: ErrorCollector) -> S:
    if (settings := validate_section(section, fields, errors)) is None:
        raise _refusal(errors)
    return settings


def _refusal(errors: ErrorCollector) -> GatewayError:
    return invalid_request(" ".join(errors.messages()[:20])[:2000], format_location(errors.first)[:200])
