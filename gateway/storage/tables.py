"""The current schema. A change to it needs a migration, and a test compares the two."""

from sqlalchemy import (
    BigInteger,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    literal_column,
)

metadata = MetaData()

installation = Table("installation", metadata, Column("secret", Text, primary_key=True))

teams = Table(
    "teams",
    metadata,
    Column("name", Text, primary_key=True),
    Column("settings", Text, nullable=False),
    Column("created", Double, nullable=False),
)

keys = Table(
    "keys",
    metadata,
    Column("name", Text, primary_key=True),
    Column("team", Text, index=True),
    Column("settings", Text, nullable=False),
    Column("secrets", Text, nullable=False),
    Column("created", Double, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("id", BigInteger, primary_key=True, autoincrement=False),
    Column("time", Double, nullable=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("kind", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("changes", Text, nullable=False),
)
"""Ids are given out under a lock, so they commit in order, and gateways can follow changes by them."""

requests = Table(
    "requests",
    metadata,
    Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("time", Double, nullable=False, index=True),
    Column("request_id", Text, nullable=False, index=True),
    Column("key", Text),
    Column("key_id", Text),
    Column("team", Text),
    Column("user", Text),
    Column("model", Text),
    Column("status", Integer, nullable=False),
    Column("fields", Text, nullable=False),
)
"""`fields` is the whole row as JSON. The other columns repeat what can be searched.

`key_id` tells apart the keys that have had one name. It is empty unless the key was made at run time.
"""

HAS_FAILED = requests.c.status >= literal_column("400")
_HAS_USER = requests.c.user.is_not(None)
Index("ix_requests_key", requests.c.key, requests.c.time)
Index(
    "ix_requests_user", requests.c.user, requests.c.time, sqlite_where=_HAS_USER, postgresql_where=_HAS_USER
)
Index("ix_requests_failed", requests.c.time, sqlite_where=HAS_FAILED, postgresql_where=HAS_FAILED)

GROUPS = ("day", "team", "key", "user", "model", "backend")
SUMS = (
    "requests",
    "input_tokens",
    "cached_input_tokens",
    "output_tokens",
    "cost_usd",
    "estimated_requests",
    "unpriced_requests",
)


def _daily_totals(name: str, groups: tuple[str, ...]) -> Table:
    """A group that a request lacks is empty text, because a primary key cannot hold a null."""
    return Table(
        name,
        metadata,
        *(Column(group, Text, primary_key=True) for group in groups),
        *(Column(each, Double if each == "cost_usd" else BigInteger, nullable=False) for each in SUMS),
        sqlite_with_rowid=False,
    )


daily_usage = _daily_totals("daily_usage", (*GROUPS, "key_id"))
Index("ix_daily_usage_key", daily_usage.c.key, daily_usage.c.day)
daily_team_usage = _daily_totals("daily_team_usage", ("day", "team", "model", "backend"))
"""It stays small however many keys and users there are."""

writers = Table(
    "writers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("batch", BigInteger, nullable=False),
    Column("time", Double, nullable=False),
)
"""The last batch that each process has written to the ledger."""

responses = Table(
    "responses",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, primary_key=True),
    Column("expires", Double, nullable=False, index=True),
    Column("model", Text, nullable=False),
    Column("issuer", Text),
    Column("body", LargeBinary, nullable=False),
    Column("conversation", LargeBinary),
)
"""Each row has its whole conversation, so that it outlives the responses that it follows."""

response_items = Table(
    "response_items",
    metadata,
    Column("response_id", Text, primary_key=True),
    Column("owner", Text, primary_key=True),
    Column("id", Text, primary_key=True, index=True),
    Column("body", LargeBinary),
)
