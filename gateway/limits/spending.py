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
    batch: int
    """The number of the batch that takes the row of a request which ends now."""

    async def spending(self) -> Spending:
        """Raises a `GatewayError` while the database is unavailable."""


def spending_unknown() -> GatewayError:
    return database_unavailable("The gateway cannot read from its database what this budget has spent.")
