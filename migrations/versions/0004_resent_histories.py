"""What a resent history is found by: its thread, its inferred session, and its rewritten messages."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "rewritten_messages",
        sa.Column("conversation_id", sa.BigInteger(), nullable=False),
        sa.Column("digest", sa.BigInteger(), nullable=False),
        sa.Column("turn_id", sa.Uuid(), nullable=False),
        sa.Column("stored_digest", sa.BigInteger(), nullable=False),
        sa.ForeignKeyConstraint(
            ["conversation_id"], ["conversations.id"], name="rewritten_messages_conversation_id_fkey"
        ),
        sa.PrimaryKeyConstraint(
            "conversation_id", "digest", "turn_id", "stored_digest", name="rewritten_messages_pkey"
        ),
    )
    op.create_table(
        "inferred_turns",
        sa.Column("turn_id", sa.Uuid(), nullable=False),
        sa.Column("key_digest", sa.BigInteger(), nullable=False),
        sa.Column("request_digest", sa.BigInteger(), nullable=False),
        sa.Column("earlier_digest", sa.BigInteger(), nullable=False),
        sa.Column("reply_digest", sa.BigInteger(), nullable=True),
        sa.ForeignKeyConstraint(
            ["turn_id"], ["conversation_turns.id"], name="inferred_turns_turn_id_fkey", ondelete="CASCADE"
        ),
        sa.PrimaryKeyConstraint("turn_id", name="inferred_turns_pkey"),
    )
    op.create_index("inferred_turns_by_key", "inferred_turns", ["key_digest"])
    op.create_index("inferred_turns_by_request", "inferred_turns", ["request_digest"])
    op.create_index("inferred_turns_by_reply", "inferred_turns", ["earlier_digest", "reply_digest"])
    for name, digest in (
        ("turns_by_last_message", "(message_digests[cardinality(message_digests)])"),
        ("turns_by_message_before_last", "(message_digests[cardinality(message_digests) - 1])"),
    ):
        op.create_index(
            name,
            "conversation_turns",
            ["conversation_id", sa.text(digest)],
            postgresql_where=sa.text("status = 'COMPLETED'"),
        )
    op.create_index(
        "side_turns",
        "conversation_turns",
        ["thread_id"],
        postgresql_where=sa.text("NOT on_path AND status = 'COMPLETED'"),
    )
