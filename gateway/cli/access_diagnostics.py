"""What `gateway check` finds out about teams, the database and the OIDC issuer."""

import asyncio
from collections.abc import Iterator, Mapping

from gateway.auth.directory import Directory
from gateway.config.access_checks import AccessChecks
from gateway.config.errors import ErrorCollector
from gateway.config.schema import Config, DatabaseSettings, OidcSettings, TargetSettings, TeamSettings
from gateway.core.extras import require_extra
from gateway.core.patterns import matching
from gateway.core.text import printable
from gateway.pipeline.cache_salt import FIELD

_HONOUR_SALT = ("vllm", "sglang")


def isolation_notes(config: Config, teams: Mapping[str, TeamSettings]) -> Iterator[str]:
    for team, settings in teams.items():
        allowed = (["*"] if settings.models is None else settings.models) if settings.isolate_cache else []
        for model in dict.fromkeys(name for entry in allowed for name in matching(entry, config.models)):
            for target in config.models[model].targets:
                if reason := _why_not_isolated(target, config, team):
                    yield f"{model} on {target.backend} cannot honour the isolate_cache of {team}: {reason}."


def check_access(config: Config) -> bool:
    """Prints what it finds, and returns whether all is well."""
    problems = asyncio.run(_check_issuer(config.oidc)) if config.oidc else []
    problems += asyncio.run(_check_database(config.database, config)) if config.database else []
    for problem in problems:
        print(printable(problem), flush=True)
    return not problems


def _why_not_isolated(target: TargetSettings, config: Config, team: str) -> str | None:
    kind = config.backends[target.backend].type
    if target.when and target.when.teams and team not in target.when.teams:
        return None
    if target.body and FIELD in (*target.body.remove, *target.body.set):
        return f"its body setting changes {FIELD}"
    return None if kind in _HONOUR_SALT else f"the type {kind} is not known to keep a cache for each {FIELD}"


async def _check_issuer(settings: OidcSettings) -> list[str]:
    require_extra("oidc", "jwt", "cryptography")
    from gateway.auth.oidc import TokenVerifier

    try:
        await TokenVerifier(settings).fetch_keys()
    except ConnectionError as error:
        return [f"The signing keys of {settings.issuer} could not be fetched ({error})."]
    print(f"The issuer {settings.issuer} lists its signing keys.", flush=True)
    return []


async def _check_database(settings: DatabaseSettings, config: Config) -> list[str]:
    """It migrates nothing, since gateways of the release before may be running on it."""
    from gateway.storage.database import FOLLOW, Database, DatabaseError
    from gateway.storage.follower import Follower
    from gateway.storage.schema import is_current

    follower = Follower(database := Database(settings))
    try:
        if not await database.run(FOLLOW, is_current):
            print(
                f"The database {database.address} answers. The first start will set up its schema.",
                flush=True,
            )
            return []
        await follower.catch_up()
    except DatabaseError as error:
        return [f"The database {database.address} is unavailable: {error.reason}"]
    finally:
        database.close()
    directory = follower.directory
    print(f"The database {database.address} has {len(directory.keys)} keys and {len(directory.teams)} teams.")
    for note in isolation_notes(config, {name: team.parsed() for name, team in directory.teams.items()}):
        print(printable(note), flush=True)
    return _stored_problems(directory, config)


def _stored_problems(directory: Directory, config: Config) -> list[str]:
    """Where the file has changed under the keys and teams of the database."""
    errors = ErrorCollector("The database")
    for section in "teams", "keys":
        for name, stored in getattr(directory, section).items():
            settings, loc = stored.parsed(), (section, name)
            AccessChecks(config, errors).store(settings, loc)
            if name in getattr(config, section):
                errors.add(loc, "is hidden by the file's entry of that name")
            if (
                (team := getattr(settings, "team", None))
                and team not in config.teams
                and team not in directory.teams
            ):
                errors.add((*loc, "team"), f"there is no team {team!r} any more")
    return errors.messages()[:100]
