"""The database of a configuration file, for commands. They need no running gateway."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text
from sqlalchemy import Connection

from gateway.config.schema import Config
from gateway.core.errors import RunError, SetupError
from gateway.core.text import printable
from gateway.storage.database import Database, DatabaseError, Work
from gateway.storage.storage import open_schema

T = TypeVar("T")


def transact(config: Config, work: Work, transaction: Callable[[Connection], T]) -> T:
    if config.database is None:
        raise SetupError(
            "This command needs a database. Add one to the file, such as `database: gateway.db`."
        )
    database = Database(config.database)

    async def run() -> T:
        await open_schema(database)
        return await database.run(work, transaction)

    try:
        return asyncio.run(run())
    except DatabaseError as error:
        raise RunError(f"The database {database.address} is unavailable: {error.reason}") from None
    finally:
        database.close()


def print_table(columns: Sequence[str], rows: Sequence[Sequence[Any]], numbers: int = 0) -> None:
    """The last `numbers` columns are aligned to the right. No cell is wrapped, so that grep finds it."""
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column in table.columns[len(columns) - numbers :]:
        column.justify = "right"
    for row in rows:
        table.add_row(*(Text(printable(str(cell or "-"))) for cell in row))
    Console(width=10_000).print(table)
