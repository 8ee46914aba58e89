"""Summaries, and the index for recall."""

import sqlalchemy as sa
from alembic import op
from pgvector.sqlalchemy import VECTOR
from sqlalchemy.dialects import postgresql

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "memory_states",
        _conversation("memory_states"),
        sa.Column("epoch", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("checked_epoch", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("checked_model", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("conversation_id", name="memory_states_pkey"),
    )
    _create_summaries()
    _create_index()


def downgrade() -> None:
    for table in ("chunks", "indexed_turns", "summaries", "memory_states"):
        op.drop_table(table)


def _create_summaries() -> None:
    op.create_table(
        "summaries",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        _conversation("summaries"),
        sa.Column("after_depth", sa.Integer(), nullable=False),
        sa.Column("end_depth", sa.Integer(), nullable=False),
        sa.Column("end_turn_id", sa.Uuid(), nullable=False),
        sa.Column("ignored_depths", postgresql.ARRAY(sa.Integer()), nullable=False),
        sa.Column("messages_through", sa.BigInteger(), nullable=False),
        sa.Column("rank", sa.SmallInteger(), nullable=True),
        sa.Column("model", sa.Text(), nullable=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="summaries_pkey"),
    )
    op.create_index(
        "summary_nodes",
        "summaries",
        ["conversation_id", "after_depth", sa.text("end_depth DESC")],
        postgresql_where=sa.text("rank IS NOT NULL"),
    )
    op.create_index("summaries_by_end", "summaries", ["conversation_id", "end_depth"])


def _create_index() -> None:
    op.create_table(
        "indexed_turns",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        _conversation("indexed_turns"),
        sa.Column("turn_id", sa.Uuid(), nullable=False),
        sa.Column("model", sa.Text(), nullable=True),
        sa.Column("spans", sa.LargeBinary(), nullable=False),
        sa.Column("terms", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id", name="indexed_turns_pkey"),
        sa.UniqueConstraint("turn_id", name="one_index_per_turn"),
    )
    op.create_index("indexed_turns_by_conversation", "indexed_turns", ["conversation_id"])
    op.create_table(
        "chunks",
        sa.Column(
            "indexed_turn_id",
            sa.BigInteger(),
            sa.ForeignKey("indexed_turns.id", name="chunks_indexed_turn_id_fkey", ondelete="CASCADE"),
            nullable=False,
        ),
        sa.Column("ordinal", sa.Integer(), nullable=False),
        sa.Column("vector", VECTOR(), nullable=False),
        sa.PrimaryKeyConstraint("indexed_turn_id", "ordinal", name="chunks_pkey"),
    )
    op.execute("ALTER TABLE chunks ALTER vector SET STORAGE MAIN")


def _conversation(table: str) -> sa.Column[int]:
    reference = sa.ForeignKey("conversations.id", name=f"{table}_conversation_id_fkey")
    return sa.Column("conversation_id", sa.BigInteger(), reference, nullable=False)
