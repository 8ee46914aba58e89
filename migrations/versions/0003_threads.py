"""Threads. Each session that has turns becomes one."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "threads",
        sa.Column("id", sa.Uuid(), nullable=False),
        sa.Column("position", sa.BigInteger(), sa.Identity(always=False), nullable=False),
        sa.Column("conversation_id", sa.BigInteger(), nullable=False),
        sa.Column("name", sa.Text(), nullable=True),
        sa.Column("head_id", sa.Uuid(), nullable=True),
        _version("version"),
        sa.ForeignKeyConstraint(
            ["conversation_id"], ["conversations.id"], name="threads_conversation_id_fkey"
        ),
        sa.PrimaryKeyConstraint("id", name="threads_pkey"),
        sa.UniqueConstraint("conversation_id", "name", name="one_thread_per_name"),
    )
    op.execute(
        "INSERT INTO threads (id, conversation_id, head_id, version)"
        " SELECT gen_random_uuid(), id, head_id, version FROM conversations c"
        " WHERE EXISTS (SELECT FROM conversation_turns WHERE conversation_id = c.id) ORDER BY c.id"
    )
    op.add_column("conversations", _version("shared_version"))
    op.add_column("memory_states", _version("indexed_version"))
    op.add_column("memory_states", _version("summarized_version"))
    op.drop_column("conversations", "head_id")
    for index in (
        "one_open_turn_per_session",
        "one_active_turn_per_depth",
        "remembered_path",
        "turns_by_reply",
        "summary_nodes",
    ):
        op.drop_index(index)
    _point_to_threads()
    _index_by_thread()


def _version(name: str) -> sa.Column[int]:
    return sa.Column(name, sa.BigInteger(), server_default=sa.text("0"), nullable=False)


def _point_to_threads() -> None:
    for table, pointer, owner in (
        ("conversations", "head_thread_id", "id"),
        ("conversation_turns", "thread_id", "conversation_id"),
        ("summaries", "thread_id", "conversation_id"),
        ("waiters", "thread_id", "conversation_id"),
    ):
        op.add_column(table, sa.Column(pointer, sa.Uuid(), nullable=True))
        op.execute(
            f"UPDATE {table} SET {pointer} = threads.id FROM threads"
            f" WHERE threads.conversation_id = {table}.{owner}"
        )
    op.execute("DELETE FROM summaries WHERE thread_id IS NULL")
    for table in ("conversation_turns", "summaries"):
        op.alter_column(table, "thread_id", nullable=False)


def _index_by_thread() -> None:
    for name, columns, is_unique, where in (
        ("one_open_turn_per_thread", ["conversation_id", "thread_id"], True, "status = 'PROCESSING'"),
        ("one_active_turn_per_depth", ["thread_id", "depth"], True, "on_path"),
        ("remembered_path", ["thread_id", "depth"], False, "on_path AND forget_id IS NULL"),
        ("turns_by_reply", ["thread_id", "reply_hash", "depth"], False, "reply_hash IS NOT NULL"),
    ):
        op.create_index(
            name, "conversation_turns", columns, unique=is_unique, postgresql_where=sa.text(where)
        )
    op.create_index(
        "summary_nodes",
        "summaries",
        ["thread_id", "after_depth", sa.text("end_depth DESC")],
        postgresql_where=sa.text("rank IS NOT NULL"),
    )
