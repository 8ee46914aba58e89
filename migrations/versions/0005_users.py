"""Whose a turn is, whose a session is, and what remembers that a session or a user was erased."""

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
    op.alter_column("conversations", "session_id", nullable=True)
    op.add_column("conversations", sa.Column("id_digest", sa.LargeBinary(), nullable=True))
    op.create_unique_constraint("one_conversation_per_digest", "conversations", ["id_digest"])
    op.add_column("conversations", sa.Column("former_owner", sa.LargeBinary(), nullable=True))
    op.create_index(
        "conversations_by_former_owner",
        "conversations",
        ["former_owner"],
        postgresql_where=sa.text("former_owner IS NOT NULL"),
    )
    op.create_table(
        "user_erasures",
        sa.Column("id", sa.BigInteger(), sa.Identity(), nullable=False),
        sa.Column("tenant", sa.Text(), nullable=False),
        sa.Column("user_id", sa.Text(), nullable=True),
        sa.Column("user_digest", sa.LargeBinary(), nullable=False),
        sa.Column("key_digest", sa.LargeBinary(), nullable=True),
        sa.Column("purged_sessions", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("erased_turns", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("created_at", sa.DateTime(timezone=True), server_default=sa.text("now()"), nullable=False),
        sa.PrimaryKeyConstraint("id", name="user_erasures_pkey"),
        sa.UniqueConstraint("user_digest", "key_digest", name="one_erasure_per_key"),
    )
