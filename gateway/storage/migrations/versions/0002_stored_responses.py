"""Stored responses and their output items."""

from alembic import op
from sqlalchemy import Column, Double, LargeBinary, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "responses",
        Column("id", Text, primary_key=True),
        Column("owner", Text, primary_key=True),
        Column("expires", Double, nullable=False, index=True),
        Column("model", Text, nullable=False),
        Column("issuer", Text),
        Column("body", LargeBinary, nullable=False),
        Column("conversation", LargeBinary),
    )
    op.create_table(
        "response_items",
        Column("response_id", Text, primary_key=True),
        Column("owner", Text, primary_key=True),
        Column("id", Text, primary_key=True, index=True),
        Column("body", LargeBinary),
    )
