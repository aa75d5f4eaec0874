"""What the limits need from the usage ledger, to restore budgets that their store has lost."""

from typing import NamedTuple, Protocol

from gateway.core.errors import GatewayError, database_unavailable


class Spending(NamedTuple):
    """One consistent view of the ledger."""

    spent: dict[str, dict[str, float]]
    """USD by usage id, and then by the name of a current period."""
    written: dict[str, int]
    """By writer, the last of its batches that `spent` includes."""


class SpendingSource(Protocol):
    writer: str
    """This process's name in the ledger."""
    batch_number: int
    """The batch that takes the row of a request which ends now."""
    last_written: int
    """The last batch that is known to be in the database."""

    async def flush(self) -> None:
        """This and `spending` raise a `GatewayError` while the database is unavailable."""

    async def spending(self) -> Spending: ...


def spending_unknown() -> GatewayError:
    return database_unavailable("The gateway cannot read from its database what this budget has spent.")
