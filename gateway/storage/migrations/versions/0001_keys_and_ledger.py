"""Keys, teams, their audit trail, and the usage ledger."""

import secrets

from alembic import op
from sqlalchemy import BigInteger, Column, Double, Integer, Text, text

revision = "0001"
down_revision = None


def upgrade() -> None:
    installation = op.create_table("installation", Column("secret", Text, primary_key=True))
    op.bulk_insert(installation, [{"secret": secrets.token_hex(32)}])
    op.create_table(
        "teams",
        Column("name", Text, primary_key=True),
        Column("settings", Text, nullable=False),
        Column("created", Double, nullable=False),
    )
    op.create_table(
        "keys",
        Column("name", Text, primary_key=True),
        Column("team", Text, index=True),
        Column("settings", Text, nullable=False),
        Column("secrets", Text, nullable=False),
        Column("created", Double, nullable=False),
    )
    op.create_table(
        "audit",
        Column("id", BigInteger, primary_key=True, autoincrement=False),
        Column("time", Double, nullable=False),
        *(Column(name, Text, nullable=False) for name in ("actor", "action", "kind", "name", "changes")),
    )

    op.create_table(
        "requests",
        Column("id", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
        Column("time", Double, nullable=False, index=True),
        Column("request_id", Text, nullable=False, index=True),
        *(Column(name, Text) for name in ("key", "key_id", "team", "user", "model")),
        Column("status", Integer, nullable=False),
        Column("fields", Text, nullable=False),
    )
    has_user, has_failed = text('"user" IS NOT NULL'), text("status >= 400")
    op.create_index("ix_requests_key", "requests", ["key", "time"])
    op.create_index(
        "ix_requests_user", "requests", ["user", "time"], sqlite_where=has_user, postgresql_where=has_user
    )
    op.create_index(
        "ix_requests_failed", "requests", ["time"], sqlite_where=has_failed, postgresql_where=has_failed
    )

    _create_totals("daily_usage", "day", "team", "key", "user", "model", "backend", "key_id")
    op.create_index("ix_daily_usage_key", "daily_usage", ["key", "day"])
    _create_totals("daily_team_usage", "day", "team", "model", "backend")
    op.create_table(
        "writers",
        Column("name", Text, primary_key=True),
        Column("batch", BigInteger, nullable=False),
        Column("time", Double, nullable=False),
    )


def _create_totals(name: str, *groups: str) -> None:
    counts = ("requests", "input_tokens", "cached_input_tokens", "output_tokens")
    op.create_table(
        name,
        *(Column(group, Text, primary_key=True) for group in groups),
        *(Column(count, BigInteger, nullable=False) for count in counts),
        Column("cost_usd", Double, nullable=False),
        Column("estimated_requests", BigInteger, nullable=False),
        Column("unpriced_requests", BigInteger, nullable=False),
        sqlite_with_rowid=False,
    )
