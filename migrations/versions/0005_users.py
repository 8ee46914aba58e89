"""Whose a turn is, and whose a session is."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("conversation_turns", sa.Column("user_id", sa.Text(), nullable=True))
    op.add_column(
        "conversation_turns",
        sa.Column("has_user_message", sa.Boolean(), server_default=sa.text("true"), nullable=False),
    )
    for name, columns in (
        ("turns_by_user", ["user_id", "conversation_id"]),
        ("users_of_session", ["conversation_id", "user_id"]),
    ):
        op.create_index(name, "conversation_turns", columns, postgresql_where=sa.text("user_id IS NOT NULL"))
    op.add_column("conversations", sa.Column("owner_id", sa.Text(), nullable=True))
    op.add_column(
        "conversations", sa.Column("is_shared", sa.Boolean(), server_default=sa.text("false"), nullable=False)
    )
    op.execute(
        "UPDATE conversations c SET is_shared = true"
        " WHERE EXISTS (SELECT FROM conversation_turns WHERE conversation_id = c.id)"
    )
    op.create_index(
        "conversations_by_owner",
        "conversations",
        ["tenant", "owner_id"],
        postgresql_where=sa.text("owner_id IS NOT NULL"),
    )
