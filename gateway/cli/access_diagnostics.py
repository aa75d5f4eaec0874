"""What `gateway check` finds out about the database and the OIDC issuer."""

import asyncio

from gateway.auth.directory import Directory
from gateway.cli.config_notes import isolation_notes
from gateway.config.access_checks import AccessChecks
from gateway.config.errors import ErrorCollector
from gateway.config.schema import Config, DatabaseSettings, OidcSettings, TeamSettings
from gateway.core.extras import require_extra
from gateway.core.text import printable


def check_access(config: Config) -> bool:
    """Prints what it finds, and returns whether all is well."""
    problems = asyncio.run(_check_issuer(config.oidc)) if config.oidc else []
    problems += asyncio.run(_check_database(config.database, config)) if config.database else []
    for problem in problems:
        print(printable(problem), flush=True)
    return not problems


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

    database = Database(settings)
    follower = Follower(database)
    try:
        if not await database.run(FOLLOW, is_current):
            message = f"The database {database.address} answers. The first start will set up its schema."
            print(message, flush=True)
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
    """The keys and teams in the database that no longer agree with the file."""
    errors = ErrorCollector("The database")
    checks = AccessChecks(config, errors)
    for section in "teams", "keys":
        for name, stored in getattr(directory, section).items():
            settings, loc = stored.parsed(), (section, name)
            checks.store(settings, loc)
            checks.no_aliases(settings, loc)
            if isinstance(settings, TeamSettings):
                checks.guardrails(settings.guardrails, loc)
            if name in getattr(config, section):
                errors.add(loc, "is hidden by the file's entry of that name")
            team = getattr(settings, "team", None)
            if team and team not in config.teams and team not in directory.teams:
                errors.add((*loc, "team"), f"there is no team {team!r} any more")
    return errors.messages()[:100]
