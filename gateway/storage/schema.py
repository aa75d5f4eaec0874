"""Brings a database's schema up to this release's."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, inspect

from gateway.core.errors import SetupError
from gateway.storage.database import lock
from gateway.storage.tables import metadata

MIGRATIONS = Path(__file__).with_name("migrations")


def is_current(connection: Connection) -> bool:
    """Raises `SetupError` for a database that this release must not touch."""
    found = MigrationContext.configure(connection).get_current_revision()
    scripts = ScriptDirectory(MIGRATIONS)
    head = scripts.get_current_head()
    if found is not None and found not in {script.revision for script in scripts.walk_revisions()}:
        raise SetupError(
            f"The database has the schema {found!r:.40}, which is newer than this gateway's {head!r} or is "
            "another program's. Upgrade the gateway, or restore the backup from before the upgrade."
        )
    if found is None and (taken := set(inspect(connection).get_table_names()) & set(metadata.tables)):
        raise SetupError(
            f"The database has another program's table {min(taken)!r}. Give the gateway its own."
        )
    return found == head


def migrate(connection: Connection) -> None:
    """Gateways that start together wait for the lock, and then find nothing left to do."""
    lock(connection)
    if not is_current(connection):
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
        command.upgrade(config, "head")
